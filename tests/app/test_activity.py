import logging

from trtstudio.app.activity import KEPT_LINES, KEPT_SAMPLES, Activity
from trtstudio.core.events import Log, Memory, Progress, StageStarted


def test_repeated_lines_fold():
    activity = Activity()
    activity.take([Log(logging.WARNING, "again")] * 1500 + [Log(logging.INFO, "new")])
    assert list(map(str, activity.log.lines)) == ["again   (×1,500)", "new"]


def test_a_flood_drops_old_library_lines_but_no_plain_one():
    activity = Activity()
    activity.take([Log(logging.INFO, "Read the model.", plain=True)])
    activity.take(Log(logging.INFO, str(number)) for number in range(3 * KEPT_LINES))
    lines = activity.log.lines
    assert len(lines) <= KEPT_LINES
    assert (lines[0].text, lines[-1].text) == ("Read the model.", str(3 * KEPT_LINES - 1))


def test_a_long_run_keeps_its_peaks():
    activity = Activity()
    activity.take(Memory(n / 10, 900 if n == 77 else 5, 800 if n == 4321 else 3, 1000) for n in range(20_000))
    assert len(activity.memory) <= KEPT_SAMPLES
    assert {Memory(7.7, 900, 3, 1000), Memory(432.1, 5, 800, 1000)} <= set(activity.memory)
    assert activity.seconds == 1999.9


def test_a_new_stage_is_marked_and_forgets_the_last_ones_progress():
    activity = Activity()
    activity.take([Progress(0.9), Memory(2.5, 1, None, None), StageStarted("build", "FP16")])
    assert (activity.title, activity.progress.fraction) == ("Building the engine (FP16)", None)
    assert activity.marks[0].seconds == 2.5
