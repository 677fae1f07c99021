import pytest

from trtstudio.app import choices
from trtstudio.core.errors import UserError
from trtstudio.core.findings import Inspection, Question
from trtstudio.core.graph import SourceGraph, SourceNode
from trtstudio.core.options import InputShape, Options

# x -> a -> b -> left, and b -> right
NODES = (
    SourceNode("x", "Input", role="input"),
    SourceNode("a", "Conv", ("x",), shapes=((None, 8, 4),)),
    SourceNode("b", "Conv", ("a",), shapes=((None, None, 4),)),
    SourceNode("left", "Dense", ("b",)),
    SourceNode("right", "Dense", ("b",)),
)
FORK = Inspection((), SourceGraph("keras", NODES), output_nodes=("left", "right"))


@pytest.mark.parametrize(
    ("clicks", "ends"),
    [(["left", "right"], ("left", "right")), (["left", "right", "a"], ("a",)), (["a", "left"], ("left",))],
)
def test_an_end_moves_along_its_path_and_joins_one_on_another_branch(clicks, ends):
    options = Options()
    for node in clicks:
        options = choices.ending_at(options, FORK, node)
    assert options.outputs == ends


@pytest.mark.parametrize(("earlier", "now"), [("x:0=1x9", "a=1x8x4"), ("a=1x8x4", "b=1x2x4"), ("b=1x2x4", "a=1x8x4")])
def test_a_start_replaces_another_on_its_path(earlier, now):
    given = InputShape.parse(now)
    assert choices.starting_at(Options(inputs=(InputShape.parse(earlier),)), FORK, given).inputs == (given,)


def test_a_start_proposes_the_nodes_size_with_the_batch():
    proposals = [choices.start_question(Options(batch=2), FORK.graph, node).proposal for node in ("a", "b", "left")]
    assert proposals == ["2x8x4", "2x?x4", ""]


@pytest.mark.parametrize(("kind", "text"), [("inputs", "1x?x4"), ("inputs", ""), ("inputs", "1x0"), ("values", "high")])
def test_what_is_no_answer_is_refused(kind, text):
    with pytest.raises(UserError):
        choices.answered(Options(), FORK, Question(kind, "x", "", ""), text)


def test_each_choice_can_be_taken_back_alone():
    options = Options(inputs=(InputShape.parse("a=1x8x4"),), outputs=("left",), treat={"My": "Dense"}, classes=6)
    made = {choice.text: choice.without for choice in choices.choices_made(options, FORK.graph)}
    assert list(made) == ["Starts after a (1x8x4)", "Ends at left", "My is read as Dense", "Number of classes: 6"]
    assert made["Ends at left"] == Options(inputs=options.inputs, treat=options.treat, classes=6)
