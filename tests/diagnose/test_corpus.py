"""The published models, through the readers and the passes."""

import json
from dataclasses import replace

import pytest

from tests.places import CORPUS
from trtstudio.core.options import InputShape, Options
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.pipeline.read import scan
from trtstudio.pipeline.rewrite import rewrite

pytestmark = pytest.mark.slow
LISTED = json.loads((CORPUS / "cases.json").read_text()) if (CORPUS / "cases.json").exists() else []
CASES = {case["name"]: case for case in LISTED if case["expect"] != "refusal" and "layout" not in case}
# Words in the names of the source operators that each may come from.
KINDS = {
    "Conv": ("conv", "local", "lambda", "distributed", "wrapper"),
    "MatMul": ("matmul", "dense", "connected", "einsum", "dot", "attention", "lstm", "gru", "rnn", "bidirectional"),
    "Loop": ("loop", "while", "lstm", "gru", "rnn", "bidirectional"),
}
KINDS["MatMul"] += ("lambda", "wrapper", "stft")  # a Fourier transform is a product with a matrix
KINDS |= {"ConvTranspose": KINDS["Conv"], "Gemm": KINDS["MatMul"]}


def options_of(words):
    def after(flag):
        return [words[place + 1] for place, word in enumerate(words) if word == flag]

    def pairs(flag):
        return dict(item.split("=", 1) for item in after(flag))

    shapes = tuple(map(InputShape.parse, after("--input")))
    return Options(shapes, tuple(after("--output")), values=pairs("--set"), treat=pairs("--treat"), raw=True)


@pytest.mark.parametrize("name", CASES)
def test_every_node_leads_back_to_a_source_node_of_its_kind(corpus, name):
    options = options_of(CASES[name].get("args", []))
    source, scanned = scan([corpus / file for file in CASES[name]["files"]], options)
    if CASES[name]["expect"] == "right_or_asked":  # any answer serves here
        answers = {it.subject: next(iter(dict(it.choices))) for it in scanned.questions if it.choices}
        options = replace(options, values=answers | dict(options.values))
    lowered = source.lower(options)
    rewrite(lowered, options)
    operators = {node.name: node.op.lower() for node in scanned.graph.nodes}
    for node in all_nodes(lowered.model.graph):
        sources = sources_of(node)
        assert sources and operators.keys() >= set(sources), node.name
        main = operators[sources[0]]
        assert any(word in main for word in KINDS.get(node.op_type, [""])), (node.op_type, sources[0], main)
