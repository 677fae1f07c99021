"""The Keras models of the benchmarks, with seeded weights.

    python benchmarks/keras_models.py write MODELS           needs TensorFlow
    python benchmarks/keras_models.py strip MODELS STRIPPED  leaves out the kernels: a few MB remain
    python benchmarks/keras_models.py seed STRIPPED MODELS   puts the same kernels back, with no TensorFlow

The files are resnet50.h5, mobilenetv2.h5, unet.h5 and lstm.h5.
"""

import argparse
import math
import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np

NAMES = ("resnet50", "mobilenetv2", "unet", "lstm")
PIXELS = {"resnet50": (255, -115), "mobilenetv2": (2, -1)}  # the scale and offset of their inputs


def kernel(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Spread so that a signal keeps its size through the layer."""
    fan_in = math.prod(shape[:2] if "depthwise" in name else shape[:-1])
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    return values * np.float32(math.sqrt((2 if len(shape) > 2 else 1) / fan_in))


def images(name: str, count: int) -> np.ndarray:
    random, (scale, offset) = np.random.default_rng(0), PIXELS[name]
    patches = random.random((count, 7, 7, 3)).repeat(32, 1).repeat(32, 2)
    return ((0.75 * patches + 0.25 * random.random(patches.shape)) * scale + offset).astype(np.float32)


def unet(keras: Any) -> Any:
    def block(x: Any, filters: int) -> Any:
        for _ in range(2):
            x = keras.layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        return x

    x = image = keras.Input((256, 256, 3), name="picture")
    skips = []
    for filters in (32, 64, 128, 256):
        skips.append(block(x, filters))
        x = keras.layers.MaxPooling2D()(skips[-1])
    x = block(x, 512)
    for skip in reversed(skips):
        x = keras.layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x)
        x = block(keras.layers.Concatenate()([x, skip]), skip.shape[-1])
    return keras.Model(image, keras.layers.Conv2D(1, 1, activation="sigmoid", name="mask")(x))


def lstm(keras: Any) -> Any:
    layers = [keras.layers.LSTM(128, return_sequences=True), keras.layers.LSTM(128), keras.layers.Dense(10, "softmax")]
    return keras.Sequential([keras.Input((100, 32), name="signal"), *layers])


def calibrate(model: Any, samples: np.ndarray) -> None:
    """Give batch normalisations their inputs' true statistics. Weak branches keep rounding errors from growing."""
    for layer in model.layers:
        if hasattr(layer, "moving_mean"):
            ends_branch = layer.name.endswith(("_3_bn", "project_BN"))
            layer.gamma.assign(np.full(layer.gamma.shape, 0.3 if ends_branch else 0.5))
            layer.beta.assign(np.full(layer.beta.shape, 0.0 if ends_branch else 0.7))
            layer.momentum = 0.0
    model(samples, training=True)


def write(models: Path) -> None:
    import tf_keras as keras

    makers = (
        lambda _: keras.applications.ResNet50(weights=None),
        lambda _: keras.applications.MobileNetV2(weights=None),
        unet,
        lstm,
    )
    for name, make in zip(NAMES, makers, strict=True):
        model = make(keras)
        for weight in model.weights:
            if len(weight.shape) > 1:
                weight.assign(kernel(weight.name, tuple(weight.shape)))
        if name in PIXELS:
            calibrate(model, images(name, 8))
        model.save(models / f"{name}.h5")


def kernels_in(file: h5py.File) -> dict[str, h5py.Dataset]:
    """By Keras's names for them."""
    layers = file["model_weights"].values()
    return {name: group[name] for group in layers for name in group.attrs["weight_names"] if group[name].ndim > 1}


def copy_h5(source: h5py.File, target: Path, with_kernels: bool) -> None:
    names = {dataset.name: name for name, dataset in kernels_in(source).items()}
    with h5py.File(target, "w") as file:

        def copy(path: str, item: Any) -> None:
            if isinstance(item, h5py.Group):
                file.create_group(path).attrs.update(item.attrs)
            elif item.name not in names:
                file[path] = item[()]
            else:
                data = kernel(names[item.name], item.shape) if with_kernels else None
                file.create_dataset(path, item.shape, item.dtype, data)

        file.attrs.update(source.attrs)
        source.visititems(copy)


def copy_models(source: Path, target: Path, with_kernels: bool) -> None:
    for name in NAMES:
        with h5py.File(source / f"{name}.h5") as file:
            copy_h5(file, target / f"{name}.h5", with_kernels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("write", "strip", "seed"))
    parser.add_argument("source", type=Path, nargs="?")
    parser.add_argument("target", type=Path)
    arguments = parser.parse_args()
    arguments.target.mkdir(parents=True, exist_ok=True)
    if arguments.action == "write":
        write(arguments.target)
    elif arguments.source is None or arguments.source.resolve() == arguments.target.resolve():
        parser.error(f"{arguments.action} copies from one folder to another")
    else:
        copy_models(arguments.source, arguments.target, arguments.action == "seed")


if __name__ == "__main__":
    main()
