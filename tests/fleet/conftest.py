"""A site of four virtual nodes. Its check and its steps are harmless scripts, which files in `marks` steer."""

import pytest

from tests.harness import open_folder, running_site, wait_for, webhooks

NODES = [f"main-{number}" for number in range(1, 5)]


def settings_with(marks, hooks):
    def noted(step):
        return f'echo "{step} $ALLOT_FAILING" >> {marks}/$ALLOT_NODE.steps'

    sick = f"{marks}/$ALLOT_NODE.sick"
    check = f"[ ! -e {marks}/$ALLOT_NODE.hangs ] || sleep 600; [ ! -e {sick} ] || {{ cat {sick}; exit 3; }}"
    return {
        "policy": {
            "default_grace": "1s",
            "repair_delay": "1s",
            "repair_limit": 0.5,
            "max_repairs": 100,
            "window_margin": "2s",
        },
        "health": {
            "interval": "1h",
            "timeout": "2s",
            "checks": [{"name": "mount", "command": check, "timeout": "2s", "harms_jobs": True}],
        },
        "repair": {
            "ladder": [
                {"action": "reset_gpu", "command": noted("reset")},
                {"name": "remount", "command": f"{noted('remount')}; rm -f {sick}", "only_for": ["mount"]},
                {"action": "reboot", "command": noted("reboot")},
            ],
            "burn_in": {"command": f"echo burn-in >> {marks}/$ALLOT_NODE.steps; [ ! -e {marks}/$ALLOT_NODE.weak ]"},
            "notify": [f"{hooks}/operators"],
        },
    }


@pytest.fixture(scope="session")
def ailing_site():
    with open_folder() as marks, webhooks() as (hooks, posts), running_site(settings_with(marks, hooks), "4x2") as site:
        site.marks, site.calls = marks, posts
        site.steps = lambda node: (path := marks / f"{node}.steps").exists() and path.read_text().split("\n")[:-1]
        site.check_now = lambda node: site.admin.post(f"/nodes/{node}/inject", {"fault": "none"})
        yield site


@pytest.fixture
def fleet(ailing_site):
    yield ailing_site
    admin = ailing_site.admin
    admin.cancel_all()
    for path in ailing_site.marks.iterdir():
        path.unlink()

    def is_well(name):
        if not (
            well := (node := admin.node(name))["state"] == "ready" and not node["faults"] and node["idle_gpus"] == 2
        ):
            ailing_site.check_now(name)
            admin.post(f"/nodes/{name}/resume")
        return well

    wait_for(lambda: all([*map(is_well, NODES)]), "the nodes to be well")
    ailing_site.calls.clear()
    for path in ailing_site.marks.iterdir():
        path.unlink()


def node_of(job, attempt=-1):
    return job["attempts"][attempt]["placement"][0]["node"]


def has_returned(admin, node, since):
    return wait_for(lambda: any("passed its verification" in text for text in admin.history(node)[since:]), "a return")
