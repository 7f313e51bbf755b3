import pytest

from allot_core.base.policy import HOUR, MINUTE

BEHIND_BIG = "It waits behind job big of ada (under), which is promised a start by 2024-10-04 01:00:10 UTC."


@pytest.mark.parametrize(("held", "reason"), [(4, "reserved"), (8, "standing")], ids=["idle GPUs", "none idle"])
def test_a_job_is_told_whose_promise_it_waits_behind_and_until_when(site, held, reason):
    site.running("holder", gpus=held, protected_for=HOUR)
    site.submit("big", gpus=8, owner="ada")
    site.submit("small", "over", gpus=2, min_runtime=2 * HOUR)
    assert site.why("small")[0] == reason
    assert BEHIND_BIG in site.why("small")[1]


def test_so_is_a_free_job_while_gpus_come_free_for_another(site):
    site.running("holder", gpus=4, grace=MINUTE, exits_after=MINUTE)
    site.submit("big", gpus=8, owner="ada")
    site.submit("free", None, gpus=2)
    assert "behind job big of ada (under), which is promised a start by 2024-10-04 00:01:00" in site.why("free")[1]


def test_a_booking_that_is_yet_to_begin_is_named(site):
    site.book("under", 8, after=HOUR, length=HOUR)
    site.submit("long", "over", gpus=2, min_runtime=2 * HOUR)
    assert site.why("long")[0] == "reserved"
    assert "behind a booking of under, which takes its GPUs at 2024-10-04 01:00:00 UTC." in site.why("long")[1]


def test_idle_gpus_are_not_called_promised_when_it_is_cpus_that_they_lack(site):
    site.running("holder", gpus=4, cpus=site.site.nodes["n1"].hardware.millicpus // 1000, protected_for=HOUR)
    site.submit("big", gpus=8)
    site.submit("short", "over", gpus=2, min_runtime=MINUTE)
    assert site.why("short")[0] == "standing"
    assert "short of CPUs" in site.why("short")[1]
