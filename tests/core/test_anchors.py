import pytest

from trtstudio.core.anchors import parse_anchors
from trtstudio.core.errors import UserError


@pytest.mark.parametrize(
    "text", ["10,13,  16,30.5", "10 13\n16 30.5\n", "anchors = 10,13, 16,30.5", "[(10, 13), (16, 30.5)]"]
)
def test_anchors_are_read_as_typed_or_saved(text, tmp_path):
    (file := tmp_path / "a.txt").write_text(text, "utf-8-sig")
    assert parse_anchors(text) == parse_anchors(str(file)) == (10, 13, 16, 30.5)


@pytest.mark.parametrize("text", ["", "gone.txt", "10,-3", "10,nan", "10,13,16", "1," * 3000])
def test_anything_else_is_refused(text):
    with pytest.raises(UserError, match="a width and a height"):
        parse_anchors(text)
