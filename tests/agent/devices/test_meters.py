from allot_agent.devices.meters import Reading, UsageMeter


def test_a_gpu_is_idle_only_while_every_reading_says_zero():
    meter = UsageMeter(("1", 1, 0), 2000, now=0)
    assert meter.add([Reading(0, 5), Reading(0, 1), Reading(None, None)], 1000) is None
    sample = meter.add([Reading(0, 7), Reading(40, 1), Reading(None, None)], 2000)
    assert (sample.utilisation, sample.memory, sample.idle_gpus, sample.idle_ms) == (10, 7, 1, 0)
    assert meter.add([Reading(0, 0), Reading(0, 0), Reading(None, 0)], 4000).idle_ms == 0
    assert meter.add([Reading(0, 0)] * 3, 6000).idle_ms == 2000
