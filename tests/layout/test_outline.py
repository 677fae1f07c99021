from tests.layout.graphs import chain, graph, irregular, node, tangle, unit
from trtstudio.core.graph import SourceNode
from trtstudio.layout.geometry import built_in_steps
from trtstudio.layout.outline import ROOT, Outline


def titles(outline, group=ROOT):
    blocks = (outline.blocks[child] for child in outline.blocks[group].children)
    return [block.title or "+".join(each.op for each in block.stack) for block in blocks]


def test_constants_fold_away_and_norm_and_activation_stack():
    outline = Outline(graph(node("input", "Input"), *unit("one", "input")))
    assert titles(outline) == ["Input", "Conv+BatchNorm+Relu"]
    assert outline.home["one/kernel"] == outline.home["one/conv"]


def test_an_activation_keeps_its_own_box_where_stacking_would_hide_a_branch():
    nodes = node("in", "Input"), node("conv", "Conv", "in"), node("relu", "Relu", "conv")
    assert titles(Outline(graph(*nodes, node("add", "Add", "conv", "relu")))) == ["Input", "Conv", "Relu", "Add"]


def test_a_constant_that_nothing_reads_keeps_a_box():
    assert titles(Outline(graph(node("alone", "Const")))) == ["Const"]


def test_a_layers_own_norm_and_activation_are_named():
    settings = ({"batch_normalize": "1", "activation": "mish"}, {"batch_normalize": "0", "activation": "linear"})
    assert [built_in_steps(SourceNode("a", "conv", attributes=each)) for each in settings] == ["batch norm, mish", ""]


def test_scopes_fold_and_a_small_model_starts_open():
    small = Outline(chain(["A", "B", "C"], "outer/"))
    assert titles(small) == ["Input", "outer"] and small.opened_at_first() == {small.blocks[ROOT].children[1]}
    large = Outline(graph(*(node(f"s{at // 10}/n{at}", "Op") for at in range(50))))
    assert titles(large) == ["s0", "s1", "s2", "s3", "s4"] and not large.opened_at_first()


def test_a_long_repeated_run_folds_and_a_short_model_does_not():
    outline = Outline(chain(["Stem", *["Conv", "Relu", "Pool"] * 40, "Dense"]))
    assert titles(outline) == ["Input", "Stem", "40 × block", "Dense"]
    assert len(titles(Outline(chain(["Conv", "Pool"] * 10)))) == 21


def test_an_overlong_group_is_cut_into_parts_on_request():
    outline = Outline(irregular(5000), longest=100)
    assert max(len(block.children) for block in outline.blocks) <= 100
    assert outline.blocks[ROOT].layers == 5001


def test_every_node_is_in_exactly_one_block():
    for seed in range(300):
        outline = Outline(tangle(seed))
        assert sorted(name for block in outline.top_down for name in outline.members(block)) == sorted(outline.nodes)


def test_scopes_nested_past_any_use_are_cut_short():
    deep = tuple(map(str, range(5000)))
    outline = Outline(graph(*(node(f"n{at}", "Op", scope=deep[: at * 2]) for at in range(200))))
    assert outline.blocks[ROOT].layers == 200
