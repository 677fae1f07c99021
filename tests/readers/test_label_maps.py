import pytest

from trtstudio.core.errors import UserError
from trtstudio.readers.names import read_names

MAP = """# a comment with item { id: 9 }
item { name: 'background' id: 0 }
item {
  name: "/m/01g317"
  id: 1
  display_name: "person {#1}"
  keypoints { id: 0 label: "nose" }
}
item: {
  id: 3,
  name: "caf\\303\\251 \\"ü\\""
}
"""


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_classes_are_named_from_1_and_gaps_go_by_number(tmp_path, encoding, ending):
    (file := tmp_path / "map.pbtxt").write_text(MAP, encoding, newline=ending)
    assert read_names(file, None) == ("person {#1}", "2", 'café "ü"')
    assert read_names(file, 4)[3] == "4"


@pytest.mark.parametrize(
    ("text", "words"), [(MAP, "numbered 3"), (MAP[:-4], "cut off"), ("item {\n name: 'cat'\n}", "lacks its id")]
)
def test_a_map_that_does_not_fit_or_is_not_whole(tmp_path, text, words):
    (file := tmp_path / "map.pbtxt").write_text(text, "utf-8")
    with pytest.raises(UserError, match=words):
        read_names(file, 2)
