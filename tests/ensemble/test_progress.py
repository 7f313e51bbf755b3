from allot.cli.ensemble.display import plot, status_line
from allot_ensemble.progress import ProgressTracker


def test_rate_time_left_and_busy_cores_over_a_long_run():
    tracker = ProgressTracker(8, 100, total=10_000, succeeded=1000)
    for second in range(1001):
        tracker.note_busy(8 if second < 500 else 2, 100 + second)
        tracker.succeeded += (8 if second <= 500 else 2) * bool(second)
        progress = tracker.progress(100 + second)
    assert (progress.rate, progress.seconds_left, len(progress.busy_cores)) == (2, 2000, 125)
    assert status_line(progress) == "6,000 of 10,000 tasks done, 0 failed, 2.0 a second, about 33m left"
    title, top, *_, bottom = plot(progress)
    assert (title, top[:33], bottom) == ("Busy cores over 17m, 5.0 on average:", f"8 │{'█' * 30}", f"0 │{'█' * 60}")
    assert len(top) <= 34
