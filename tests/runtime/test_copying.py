import numpy as np
import pytest

from trtstudio.runtime.copying import MAX_LENT, OutputLender, copy_in_pieces

FLOAT = np.dtype(np.float32)


@pytest.mark.parametrize("size", [1, 1000, 300_001, 5_000_003])
def test_the_pieces_cover_the_array_and_each_is_there_when_it_is_given(size):
    source, target, end = np.arange(size, dtype=np.int32), np.full(size, -1, np.int32), 0
    for piece in copy_in_pieces(target, source):
        assert (piece.start or 0) == end and np.array_equal(target[piece], source[piece])
        end = piece.stop
    assert end == size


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
