"""PyCUDA keeps a stack of contexts for each thread, and aborts the process when a thread ends with any on it."""

import subprocess
import sys

from tests.places import ROOT

# The real library needs a GPU before it pushes anything.
PROGRAM = """
import atexit, collections, sys, threading, types
from unittest.mock import Mock

stacks = collections.defaultdict(list)
atexit.register(lambda: print("left", sorted(name for name, stack in stacks.items() if stack)))

def stack():
    return stacks[names[threading.get_ident()]]

class Context:
    def push(self):
        stack().append(self)
    pop = staticmethod(lambda: stack().pop())
    get_current = staticmethod(lambda: stack()[-1] if stack() else None)

device = Mock(return_value=Mock(retain_primary_context=Context), count=lambda: 2)
sys.modules["pycuda"] = types.SimpleNamespace(driver=Mock(Context=Context, Device=device, Error=OSError))
from trtstudio.runtime.cuda import open_gpu

def work(name, then=lambda: None):
    names[threading.get_ident()] = name
    for index in (0, 0, 1, 0):
        assert open_gpu(index, "pycuda")._context is Context.get_current()
    then()

names, waits = {}, threading.Event()
work("main")
(ending := threading.Thread(target=work, args=["ending"])).start()
ending.join()
print("ended", len(stacks["ending"]), len(stacks["main"]))
threading.Thread(target=work, args=["waiting", lambda: (waits.set(), threading.Event().wait())], daemon=True).start()
waits.wait()
"""


def test_each_thread_pops_its_own_contexts_as_it_ends():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, cwd=ROOT)
    assert (done.stdout, done.stderr) == ("ended 0 3\nleft ['waiting']\n", "")
