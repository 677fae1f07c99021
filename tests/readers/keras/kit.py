"""Reads and runs models, and writes Keras files by hand for versions that cannot be installed."""

import base64
import json
import marshal

import h5py
import numpy as np
import onnx
import onnxruntime

from trtstudio.build.engine import build_engine
from trtstudio.core.options import InputShape, Options
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.pipeline.rewrite import rewrite
from trtstudio.readers import open_model


def as_list(value):
    return list(value) if isinstance(value, list | tuple) else [value]


def options(*inputs, **more):
    return Options(inputs=tuple(map(InputShape.parse, inputs)), **more)


def scan(files, *inputs, **more):
    return open_model(as_list(files)).scan(options(*inputs, **more))


def lower(files, *inputs, **more):
    source, chosen = open_model(as_list(files)), options(*inputs, **more)
    found = source.scan(chosen)
    assert not found.problems, found.problems
    assert not found.questions, found.questions
    lowered = source.lower(chosen)
    onnx.checker.check_model(lowered.model, full_check=True)
    names = {node.name for node in found.graph.nodes}
    assert all(sources_of(node) and set(sources_of(node)) <= names for node in all_nodes(lowered.model.graph))
    return lowered


def stream(lowered, *batches):
    """The outputs of each run of a model with one input, which hands its state on."""
    session = onnxruntime.InferenceSession(lowered.model.SerializeToString())
    carried, results = {it.input.name: np.zeros(it.input.shape, np.float32) for it in lowered.states}, []
    for batch in batches:
        got = session.run(None, {lowered.inputs[0].name: batch, **carried})
        results.append(got[: -len(carried)])
        carried = dict(zip(carried, got[-len(carried) :], strict=True))
    return results


def function_layer(function, name="own"):
    code = base64.b64encode(marshal.dumps(function.__code__)).decode()
    return layer("Lambda", name, function=[code, None, None], function_type="lambda")


def run(lowered, *arrays):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(lowered.model.SerializeToString(), settings)
    fed = {spec.name: np.asarray(array, spec.dtype) for spec, array in zip(lowered.inputs, arrays, strict=True)}
    return session.run(None, fed)


def answers(files, *arrays, **more):
    return run(lower(files, batch=len(arrays[0]), **more), *arrays)


def build(lowered):
    rewrite(lowered, Options(raw=True))
    assert len(build_engine(lowered.model, lowered.inputs))


def assert_close(got, wanted, tolerance=3e-4):
    assert any(np.any(it) for it in as_list(wanted)), "the reference cannot tell right from wrong"
    for place, (ours, theirs) in enumerate(zip(as_list(got), as_list(wanted), strict=True)):
        theirs = np.asarray(theirs, float)
        assert ours.shape == theirs.shape, f"output {place} is {ours.shape}, not {theirs.shape}"
        error = np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-3)
        assert error <= tolerance, f"output {place} is off by {error}"


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def layer(kind, name, *weights, **config):
    return {"class_name": kind, "config": {"name": name, **config}, "weights": weights}


def sequential(shape, *layers):
    first = {**layers[0], "config": {**layers[0]["config"], "batch_input_shape": shape and [None, *shape]}}
    return {"class_name": "Sequential", "config": {"name": "model", "layers": [first, *layers[1:]]}}


def functional(inputs, calls, outputs):
    """`inputs` has shapes by name; `calls` pairs each layer with the names that it reads."""
    layers = [
        {**layer("InputLayer", name, batch_input_shape=[None, *shape], dtype="float32"), "inbound_nodes": []}
        for name, shape in inputs.items()
    ]
    layers += [{**each, "inbound_nodes": [[[name, 0, 0, {}] for name in reads.split()]]} for each, reads in calls]
    ends = {"input_layers": inputs, "output_layers": outputs.split()}
    config = {key: [[name, 0, 0] for name in names] for key, names in ends.items()}
    return {"class_name": "Model", "config": {"name": "model", "layers": layers, **config}}


def _weights(value):
    if isinstance(value, dict):
        if value.get("weights"):
            yield value["config"]["name"], value["weights"]
        value = [item for key, item in value.items() if key != "weights"]
    for item in value if isinstance(value, list) else ():
        yield from _weights(item)


def without_weights(value):
    if isinstance(value, dict):
        return {key: without_weights(item) for key, item in value.items() if key != "weights"}
    return [without_weights(item) for item in value] if isinstance(value, list) else value


def write(path, model, version="2.15.0", backend="tensorflow", whole=True):
    """Keras 1 does not write its back end, but only TensorFlow's names end in :0."""
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = version
        if not version.startswith("1."):
            file.attrs["backend"] = backend
        if whole:
            file.attrs["model_config"] = json.dumps(without_weights(model))
        root, weights = file.create_group("model_weights") if whole else file, dict(_weights(model))
        root.attrs["layer_names"] = [name.encode() for name in weights]
        for name, arrays in weights.items():
            names = [f"param_{place}{':0' * (backend == 'tensorflow')}" for place in range(len(arrays))]
            if isinstance(arrays[0], dict):  # arrays by name
                names, arrays = [f"{name}/{own}:0" for own in arrays[0]], arrays[0].values()
            group = root.create_group(name)
            group.attrs["weight_names"] = [each.encode() for each in names]
            group.update(zip(names, arrays, strict=True))
    return path
