"""Made-up source graphs, and findings about them."""

import random

from trtstudio.core.findings import Change, Inspection, Problem, SegmentOutline
from trtstudio.core.graph import SourceGraph, SourceNode
from trtstudio.core.results import Candidate, LayerTime, Reference, Results

ROLES = {"Input": "input", "Const": "constant", "BatchNorm": "normalisation", "Relu": "activation"}
MARKUP = '<img src="x"><b>bold</b> & </text><script>alert(1)</script>'


def node(name, op, *inputs, **fields):
    """Its scope is what comes before the last slash."""
    fields = {"scope": tuple(name.split("/")[:-1]), "shapes": ((1, 8, 16, 16),)} | fields
    return SourceNode(name, op, inputs, ROLES.get(op, "layer"), **fields)


def graph(*nodes):
    return SourceGraph("tensorflow", nodes)


def chain(ops, scope=""):
    names = ["input", *(f"{scope}n{number}" for number in range(len(ops)))]
    return graph(node("input", "Input"), *(node(names[at + 1], op, names[at]) for at, op in enumerate(ops)))


def irregular(count):
    """A chain in which no run repeats."""
    return chain([f"Op{number}" for number in range(count)])


def tangle(seed):
    """Any graph at all: scopes that interleave, loops, self-loops, loose nodes, and inputs that do not exist."""
    chance = random.Random(seed)
    scopes = ["", "", "a/", "a/b/", "a/b/c/", "d/", "d/e/"][: chance.randint(1, 7)]
    names = [f"{chance.choice(scopes)}n{number}" for number in range(chance.randint(1, 70))]
    looping = chance.choice((0, 0.1, 0.5))
    nodes = []
    for at, name in enumerate(names):
        op = chance.choice(("Conv", "Conv", "Add", "Pool", *ROLES))
        near = names[max(at - chance.choice((2, 5, 70)), 0) : at] or ["absent"]
        count = 0 if op in ("Input", "Const") else chance.choice((0, 1, 1, 1, 2, 2, 5))
        nodes.append(
            node(name, op, *(chance.choice(names if chance.random() < looping else near) for _ in range(count)))
        )
    if chance.random() < 0.3:
        chance.shuffle(nodes)
    return graph(*nodes)


def unit(scope, source):
    return (
        node(f"{scope}/kernel", "Const", parameters=576),
        node(f"{scope}/conv", "Conv", source, f"{scope}/kernel", attributes={"strides": "1, 1"}),
        node(f"{scope}/norm", "BatchNorm", f"{scope}/conv"),
        node(f"{scope}/relu", "Relu", f"{scope}/norm"),
    )


def diagnosed():
    """Two wide scopes that start closed, with a problem in each and one outside, and three segments."""
    nodes = [node("input", "Input")]
    for scope in ("front", "back"):
        nodes += unit(scope, nodes[-1].name)
        for number in range(24):
            nodes.append(node(f"{scope}/step{number}", f"{scope.title()}{number}", nodes[-1].name))
        if scope == "front":
            nodes.append(node("spline", "Spline", nodes[-1].name))
    nodes += [*unit("head", nodes[-1].name), node("pool", "Pool", "head/relu"), node("scores", "Dense", "pool")]
    nodes.append(node("loss", "Loss", "scores"))
    names = [each.name for each in nodes]
    first, last = names.index("front/step20"), names.index("back/step3") + 1
    return Inspection(
        (),
        graph(*nodes),
        output_nodes=("scores",),
        problems=(
            Problem("back/step3", "Back3", "Its size depends on the data.", "End the model before it.", "Error 9"),
            Problem("spline", "Spline", "It is custom.", "Pick one.", "", True, False, "Spline", ("Conv1D", "Dense")),
            Problem("front/step20", "Front20", "TensorRT has no such operator.", "Start the model after it."),
        ),
        changes=(Change("Dropout was removed.", ("pool",)),),
        diagnosed=True,
        support=dict.fromkeys(names, "supported") | {"pool": "repaired", "loss": "unneeded"},
        segments=(
            SegmentOutline("tensorrt", tuple(names[1:first]), 0.5),
            SegmentOutline("onnxruntime", tuple(names[first:last]), 0.1),
            SegmentOutline("tensorrt", tuple(names[last:-1]), 0.4),
        ),
    )


def converted():
    """Results for `diagnosed`."""
    return Results(
        "mismatch",
        Reference("TensorFlow", True, 4, "generated"),
        (Candidate("mixed", fp32_nodes=("scores",)),),
        0,
        layer_times=(
            LayerTime("one", ("head/conv", "head/kernel", "head/norm", "head/relu"), 2.0),
            LayerTime("two", ("pool", "scores"), 0.25),
            LayerTime("three", ("front/step1",), 0.01),
        ),
        node_errors={"front/relu": 1e-6, "head/relu": 5e-4, "pool": 0.3, "scores": float("nan")},
        diverges_at="pool",
    )


def marked_up():
    """Markup in every text that a model can bring."""
    inner = [node(f"{MARKUP}{at}", MARKUP, f"{MARKUP}{at - 1}", scope=(MARKUP,)) for at in range(1, 4)]
    first = node(f"{MARKUP}0", "<i>", scope=(), attributes={MARKUP: MARKUP})
    problem = Problem(first.name, first.op, MARKUP, MARKUP, MARKUP, False, False, MARKUP, (MARKUP,))
    odd = node("line\nbreak\x00\x1b\ud800", "<u>x</u>", inner[-1].name, scope=())
    return Inspection((), graph(first, *inner, odd), problems=(problem,), changes=(Change(MARKUP, (first.name,)),))
