import multiprocessing

import numpy as np
import pytest

from trtstudio.runtime.copying import MAX_LENT, OutputLender, copy_in_pieces

FLOAT = np.dtype(np.float32)


def copy_and_check(size=1_000_000):
    source, target, ends = np.arange(size, dtype=np.int32), np.full(size, -1, np.int32), [0]

    def check(piece):
        assert piece.start == ends[-1] and np.array_equal(target[piece], source[piece])
        ends.append(piece.stop)

    copy_in_pieces(target, source, check)
    assert ends[-1] == size


@pytest.mark.parametrize("size", [1, 1000, 300_001, 5_000_003])
def test_the_pieces_cover_the_array_and_each_is_there_when_it_is_given(size):
    copy_and_check(size)


def test_a_fault_in_another_thread_reaches_the_caller_and_the_next_copy_works():
    words = np.full(size := 600_000, b"1")
    words[-1] = b"x"
    with pytest.raises(ValueError, match="x"):
        copy_in_pieces(np.empty(size, np.int64), words, lambda _: None)
    copy_and_check()


def test_no_thread_still_writes_once_the_caller_is_interrupted():
    def interrupt(_):
        raise KeyboardInterrupt

    source, target = np.ones(1 << 23, np.int32), np.zeros(1 << 23, np.int32)
    with pytest.raises(KeyboardInterrupt):
        copy_in_pieces(target, source, interrupt)
    assert target[-1] == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_copies_too():
    copy_and_check()
    child = multiprocessing.get_context("fork").Process(target=copy_and_check)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_lent_memory_is_used_again_only_once_no_view_of_it_is_left():
    lender = OutputLender(lambda size: np.empty(size, np.uint8))
    first = lender.lend("y", (4, 8), FLOAT)
    address, corner = first.ctypes.data, first[1:].T[2:]
    del first
    assert lender.lend("y", (4, 8), FLOAT).ctypes.data != address
    second = lender.lend("y", (4, 8), FLOAT)
    del corner
    assert lender.lend("y", (2, 8), FLOAT).ctypes.data == address != second.ctypes.data


def test_a_user_who_keeps_every_output_pins_only_a_few():
    lender = OutputLender(lambda size: np.empty(size, np.uint8))
    kept = [lender.lend("y", (4,), FLOAT) for _ in range(MAX_LENT + 3)]
    assert [array is None for array in kept] == [False] * MAX_LENT + [True] * 3
