import gc
import threading

import psutil
import pytest


@pytest.fixture
def new_user(qtbot, tmp_path):
    """Opens windows that share one home. The test fails if closing them leaves a thread or a process."""
    from PySide6.QtCore import QThread

    from tests.ui.driving import User

    threads, processes = set(threading.enumerate()), set(psutil.Process().children(recursive=True))
    users = []

    def start(**arguments):
        users.append(User(tmp_path, **arguments))
        return users[-1]

    gc.disable()  # as in the app: Qt's objects are freed only in this thread
    yield start
    for user in users:
        user.leave()
    running = [each for each in gc.get_objects() if isinstance(each, QThread) and _is_running(each)]
    users.clear()
    gc.enable()
    gc.collect()
    assert not running
    assert not {each for each in threading.enumerate() if not isinstance(each, threading._DummyThread)} - threads
    assert not set(psutil.Process().children(recursive=True)) - processes


def _is_running(thread):
    import shiboken6

    return shiboken6.isValid(thread) and thread.isRunning() and not thread.isCurrentThread()


@pytest.fixture
def user(new_user):
    return new_user()
