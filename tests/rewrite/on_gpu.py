"""Runs a rewritten graph as an engine."""

from trtstudio.build.engine import build_engine
from trtstudio.ir.builder import tensor_spec
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.runners.tensorrt import EngineRunner


def engine_answers(model, inputs):
    """The outputs in order, of a graph whose sizes are fixed."""
    with EngineRunner(build_engine(model, list(map(tensor_spec, model.graph.input))), open_gpu()) as runner:
        got = runner.run(inputs)
        return [got[value.name].copy() for value in model.graph.output]
