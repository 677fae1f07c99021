"""Damaged, oversized and prying files get a sentence."""

import copy
import json
import random
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest

from tests.readers.keras import kit, samples
from tests.readers.keras.kit import functional, layer, noise, sequential
from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.readers import open_model

KERNEL = "model_weights/dense/param_0:0"
ODD_VALUES = (
    None,
    True,
    0,
    -1,
    1,
    3,
    2**31,
    10**30,
    0.5,
    float("nan"),
    "",
    "same",
    "<b>'=",
    [],
    [0],
    [[1, 2]],
    [2, 10**9],
    {},
)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "inside").mkdir()
    return kit.write(tmp_path / "inside" / "model.h5", sequential([3], layer("Dense", "dense", noise(3, 2), noise(2))))


def refused(file, says):
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=says):
            kit.scan(file)
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("way", ["link", "soft link", "storage", "virtual"])
def test_a_file_cannot_read_another(file, tmp_path, way):
    with h5py.File(other := tmp_path / "other.h5", "w") as outside:
        outside["numbers"] = noise(3, 2)
    with h5py.File(file, "r+") as inside:
        del inside[KERNEL]
        if way == "storage":
            inside.create_dataset(KERNEL, (3, 2), "f", external=[(str(other), 0, 24)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((3, 2), "f")
            layout[:] = h5py.VirtualSource(other, "numbers", (3, 2))
            inside.create_virtual_dataset(KERNEL, layout)
        else:
            inside[KERNEL] = h5py.ExternalLink(other, "numbers") if way == "link" else h5py.SoftLink("/elsewhere")
    refused(file, "points elsewhere")


def test_weights_past_the_limit_are_not_allocated(file):
    with h5py.File(file, "r+") as inside:
        del inside[KERNEL]
        inside.create_dataset(KERNEL, (3, 10**10), "f", chunks=(1, 1024))
    refused(file, "the limit is")


def test_an_archive_that_unpacks_without_end(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "model.keras", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("config.json", "{}")
        archive.writestr("model.weights.h5", bytes(70_000_000))
    refused(path, "far more than a model needs")


def nested(depth, calls):
    model = functional({"x": [3]}, [(layer("Dropout", "y"), "x")], "y")
    for _ in range(depth):
        model = functional({"x": [3]}, [(model, "x")], "model")
        model["config"]["layers"][-1]["inbound_nodes"] *= calls
    return model


def test_nesting_and_layers_past_the_limits(tmp_path):
    assert kit.lower(kit.write(tmp_path / "m.h5", nested(limits.NESTING - 1, 1)))
    refused(kit.write(tmp_path / "m.h5", nested(limits.NESTING + 1, 1)), "nested more than")
    refused(kit.write(tmp_path / "m.h5", nested(40, 2)), f"more than {limits.NODES:,} layers")


def test_a_long_chain_needs_no_deep_recursion(tmp_path):
    layers = [layer("Activation", f"step{number}", activation="softsign") for number in range(1500)]
    assert len(kit.lower(kit.write(tmp_path / "m.h5", sequential([3], *layers))).model.graph.node) == 1500


def test_tensors_past_the_limit(tmp_path):
    refused(kit.write(tmp_path / "m.h5", sequential([10**6, 10**6], layer("Flatten", "flat"))), "TensorRT allows")
    huge = sequential([8, 8, 3], layer("UpSampling2D", "up", size=[10**5, 10**5]))
    assert "TensorRT allows" in kit.scan(kit.write(tmp_path / "m.h5", huge)).problems[0].reason


def test_a_layer_that_depends_on_itself(tmp_path):
    model = functional({"x": [3]}, [(layer("Add", "a"), "x b"), (layer("Dropout", "b"), "a")], "b")
    refused(kit.write(tmp_path / "m.h5", model), "depends on itself")


def test_other_h5_files_and_damaged_ones(file):
    with h5py.File(data := file.with_name("data.h5"), "w") as other:
        other["pictures"] = noise(4, 4)
    refused(data, "may be a data set")
    with h5py.File(file, "r+") as inside:
        del inside[KERNEL]
    refused(file, "is listed but missing")
    with h5py.File(file, "r+") as inside:
        inside.attrs["model_config"] = inside.attrs["model_config"][:50]
    refused(file, "damaged or cut off")


def test_a_description_as_people_save_it(tmp_path):
    model, x = sequential([3], layer("Dense", '=<b>"dense"', noise(3, 2), use_bias=False)), noise(1, 3)
    weights, text = kit.write(tmp_path / "w.h5", model, whole=False), json.dumps(kit.without_weights(model), indent=2)
    for content in (b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(), json.dumps(text).encode()):
        (description := tmp_path / "réseau final.TXT").write_bytes(content)
        kit.assert_close(kit.answers([description, weights], x), x @ noise(3, 2))


def test_a_module_named_in_the_file_keeps_keras_from_opening_it(tmp_path):
    start = {"module": "this", "class_name": "Zeros", "config": {}}
    model = sequential([3], layer("Dense", "dense", noise(3, 2), use_bias=False, kernel_initializer=start))
    assert kit.lower(kit.write(tmp_path / "m.h5", model)).original is None


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        if key != "weights":
            yield from places(item)


def mutate(model, rng):
    holder, key = rng.choice(everywhere := list(places(model)))
    if key == "weights":
        holder[key] = [
            noise(*rng.choices([1, 2, 3, 4], k=rng.randrange(5))) if rng.random() < 0.4 else it for it in holder[key]
        ]
    elif rng.random() < 0.2:
        del holder[key]
    elif isinstance(holder[key], str) and len(holder[key]) > 60:  # bytecode
        place = rng.randrange(len(holder[key]))
        holder[key] = holder[key][:place] + rng.choice("ABQZaz09/") + holder[key][place + 1 :]
    else:
        alike = [other[name] for other, name in everywhere if isinstance(other[name], str | int | float)]
        holder[key] = copy.deepcopy(rng.choice(rng.choice([ODD_VALUES, alike])))


def converts(path):
    """Any end is right but an exception that is not a sentence, or a graph that ONNX would refuse."""
    try:
        found = open_model([path]).scan(kit.options())
        return not (found.problems or found.questions) and bool(kit.lower(path))
    except UserError:
        return False


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))])
@pytest.mark.parametrize("name", samples.MODELS)
def test_fuzzed_descriptions(name, seed, tmp_path):
    rng, outcomes = random.Random(seed), []
    for _ in range(60):
        model = samples.MODELS[name]()
        for _ in range(rng.choice((1, 1, 2))):
            mutate(model, rng)
        try:
            # The samples are written as 2.15 would, so that version gets furthest.
            path = kit.write(tmp_path / "m.h5", model, rng.choice(["1.2.2", "2.2.4", *["2.15.0"] * 5, "3.3.3"]))
        except (KeyError, TypeError, AttributeError, ValueError):  # the writer needs each layer's name
            continue
        outcomes.append(converts(path))
    assert set(outcomes) == {False, True}


def test_fuzzed_bytes(file):
    rng, original, outcomes = np.random.default_rng(0), np.fromfile(file, np.uint8), []
    for _ in range(150):
        damaged = original.copy()
        damaged[rng.choice(np.flatnonzero(original), 2)] = rng.integers(0, 256, 2)
        damaged.tofile(file)
        outcomes.append(converts(file))
    assert set(outcomes) == {False, True}
