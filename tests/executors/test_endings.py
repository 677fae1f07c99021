"""What a crash is blamed on."""

import signal
from types import SimpleNamespace

import pytest

from trtstudio.core import builds
from trtstudio.executors.endings import sudden_end


@pytest.mark.parametrize("stage", ["build", "verify", "time"])
@pytest.mark.parametrize(
    ("driver", "detail", "blamed"), [("", "FP32", False), ("580.1", "CPU", False), ("580.1", "FP32", True)]
)
def test_the_driver_is_blamed_only_where_one_was_in_use(driver, detail, blamed, stage, monkeypatch):
    monkeypatch.setattr(builds, "survey", lambda: SimpleNamespace(driver=driver, jetpack=""))
    assert ("NVIDIA driver" in sudden_end(-signal.SIGSEGV, stage, detail).message) == blamed
