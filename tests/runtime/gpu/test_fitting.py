"""The GPU's decoding and resizing, held to the host's."""

import contextlib
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.images import fit_image
from trtstudio.runtime.jpeg import plain_jpeg, upright_pixels
from trtstudio.runtime.spec import ImagePreprocessing, TensorSpec

IN_ENGINE = ImagePreprocessing("x", 96, 128, 3, channels_first=True, in_engine=True)
SCALED = replace(IN_ENGINE, in_engine=False, bgr=True, scale=1 / 255, mean=(0.4, 0.5, 0.6), deviation=(0.2, 0.3, 0.4))


def photo(width, height, seed=0, grain=12):
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (9, 11, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    return (np.asarray(coarse) + random.normal(0, grain, (height, width, 1))).clip(0, 255).astype(np.uint8)


def jpeg_of(pixels, orientation=1, mode="RGB", extra=0, **settings):
    exif, stream = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(stream, "JPEG", quality=90, exif=exif, **settings)
    return plain_jpeg("a.jpg", stream.getvalue() + bytes(extra))


def on_the_gpu(images, image, dtype, decodes=True):
    from trtstudio.runtime.gpu.fitting import ImageFitter
    from trtstudio.runtime.gpu.kernels import KernelModule
    from trtstudio.runtime.gpu.nvjpeg import NvJpeg

    gpu = open_gpu(0, "cuda-bindings")
    with contextlib.ExitStack() as stack:
        kernels = stack.enter_context(contextlib.closing(KernelModule(gpu.capability)))
        nvjpeg = stack.enter_context(contextlib.closing(NvJpeg(gpu))) if decodes else None
        fitter = ImageFitter(gpu, kernels, nvjpeg, image, TensorSpec("x", dtype, None), len(images), 1 << 23)
        stack.callback(fitter.close)
        for each in images:
            fitter.add(each)
        failures = fitter.finish()
        batch = np.empty((len(images), *fit_image(photo(32, 32), image)[0].shape), dtype)
        fitter.stream.download(batch, fitter.address)
        fitter.stream.wait()
    return batch.astype(np.float32), failures


def test_the_kernels_compile_for_every_kind_of_card():
    kernels = pytest.importorskip("trtstudio.runtime.gpu.kernels")
    assert all(kernels.compile_for(card).startswith(b"\x7fELF") for card in ((7, 5), (12, 0)))


@pytest.mark.gpu
@pytest.mark.parametrize("resize", ["bilinear", "darknet", "opencv", "tensorflow"])
@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("image", [IN_ENGINE, SCALED, replace(IN_ENGINE, channels=1)], ids=["bytes", "scaled", "grey"])
def test_resizing_is_within_a_grey_level_of_the_hosts(image, fit, resize):
    image = replace(image, fit=fit, resize=resize)
    sizes = [(128, 96), (1920, 1080), (333, 777), (40, 25), (5000, 300), (1, 1), (60_000, 4)]
    pictures = [*(photo(*size) for size in sizes), photo(300, 200)[..., :1]]
    got, _ = on_the_gpu(pictures, image, "uint8" if image.in_engine else "float32", decodes=False)
    level = 1 if image.in_engine else 1 / 255 / 0.2
    for own, pixels in zip(got, pictures, strict=True):
        np.testing.assert_allclose(own, fit_image(pixels, image)[0], atol=1.1 * level, err_msg=str(pixels.shape))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings",
    [
        {"resize": "bicubic"},
        {"resize": "bicubic", "fit": "crop", "short_side": 141, "rounds_margin": True},
        {"fit": "letterbox", "short_side": 60, "in_corner": True, "fill": (124, 116, 104)},
    ],
)
def test_the_fits_of_pytorchs_libraries_match_the_hosts(settings):
    image = replace(IN_ENGINE, **settings)
    pictures = [photo(*size) // 2 + 64 for size in [(128, 96), (1920, 1080), (333, 777), (40, 25), (5000, 300)]]
    got, _ = on_the_gpu(pictures, image, "uint8", decodes=False)
    for own, pixels in zip(got, pictures, strict=True):
        np.testing.assert_allclose(own, fit_image(pixels, image)[0], atol=1.1, err_msg=str(pixels.shape))


@pytest.mark.gpu
def test_deep_pixels_are_not_rounded():
    pixels = photo(500, 400).astype(np.float32) / 50
    got, _ = on_the_gpu([pixels], IN_ENGINE, "float32", decodes=False)
    np.testing.assert_allclose(got[0], fit_image(pixels, IN_ENGINE)[0], atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("decodes", [True, False], ids=["nvjpeg", "reduced on the host"])
@pytest.mark.parametrize("resize", ["bilinear", "darknet"])
def test_jpegs_of_every_kind_match_pillows_reading(decodes, resize):
    image = replace(IN_ENGINE, resize=resize, fit="letterbox")
    jpegs = [jpeg_of(photo(1203, 801, turn), turn, extra=turn) for turn in range(1, 9)]
    for extra in range(0, 61, 8):  # its length chooses a file's decoder
        jpegs += [jpeg_of(photo(801, 603), subsampling=kind, extra=extra) for kind in (0, 1)]
        jpegs.append(jpeg_of(photo(801, 603), mode="L", extra=extra))
    jpegs += [jpeg_of(photo(900, 700), progressive=True), jpeg_of(photo(50, 40), 6), jpeg_of(photo(4000, 3000), 8)]
    got, failures = on_the_gpu(jpegs, image, "uint8", decodes)
    assert not failures
    errors = [np.abs(own - fit_image(upright_pixels(jpeg), image)[0]) for own, jpeg in zip(got, jpegs, strict=True)]
    figures = [(round(float(error.mean()), 2), int(error.max())) for error in errors]
    assert all(mean < 0.6 and most <= 5 for mean, most in figures), str(figures)


@pytest.mark.gpu
def test_a_damaged_jpeg_spoils_no_other():
    good = [jpeg_of(photo(800, 600, seed), extra=seed) for seed in range(8)]
    bad = [jpeg._replace(data=jpeg.data.replace(b"\xff\xc4", b"\xff\xc4\0\1", 1)) for jpeg in good]
    got, failures = on_the_gpu([*bad, *good], IN_ENGINE, "uint8")
    assert sorted(failures) == list(range(8)) and "cannot be read as a picture" in str(failures[0])
    for own, jpeg in zip(got[8:], good, strict=True):
        assert np.abs(own - fit_image(upright_pixels(jpeg), IN_ENGINE)[0]).mean() < 0.6
