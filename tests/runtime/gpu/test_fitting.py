"""The GPU's decoding and resizing, held to the host's."""

import contextlib
import ctypes
import io
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import av
import numpy as np
import pytest
from PIL import Image

from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.images import fit_image
from trtstudio.runtime.jpeg import plain_jpeg, upright_pixels
from trtstudio.runtime.pages.base import upright
from trtstudio.runtime.prediction import DeviceImage, Yuv, upright_size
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


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    """The kernel's own source, so that it is tested where there is no GPU."""
    kernels = pytest.importorskip("trtstudio.runtime.gpu.kernels")
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++")
    from trtstudio.runtime.gpu.fit_layout import FitLayout

    folder = tmp_path_factory.mktemp("kernels")
    (folder / "kernels.cu").write_text(kernels.SOURCE)
    source, library = Path(__file__).with_name("blocks.cpp"), folder / "blocks.so"
    subprocess.run(["g++", "-O2", "-shared", "-fPIC", "-I", folder, source, "-o", library], check=True)
    launch = ctypes.CDLL(str(library)).launch
    launch.restype = ctypes.c_bool

    def fitted(pictures, image, dtype):
        layout = FitLayout(image, TensorSpec("x", dtype, None))
        held = [own if isinstance(own, DeviceImage) else in_place(own) for own in pictures]
        jobs = b"".join(layout.job(row, own, upright_size(own)) for row, own in enumerate(held))
        batch = np.zeros((len(held), *fit_image(photo(32, 32), image)[0].shape), dtype)
        assert launch(layout.blocks, len(held), jobs, layout.input, ctypes.c_void_p(batch.ctypes.data))
        return batch.astype(np.float32)

    return fitted


def in_place(pixels, orientation=1):
    height, width, channels = pixels.shape
    assert pixels.flags.c_contiguous
    is_float = pixels.dtype != np.uint8
    return DeviceImage(pixels.ctypes.data, width, height, pixels.strides[0], channels, orientation, None, is_float)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def fitted(request):
    if request.param == "cpu":
        return request.getfixturevalue("on_the_cpu")
    return lambda pictures, image, dtype: on_the_gpu(pictures, image, dtype, decodes=False)[0]


def test_the_kernels_compile_for_every_kind_of_card():
    kernels = pytest.importorskip("trtstudio.runtime.gpu.kernels")
    assert all(kernels.compile_for(card).startswith(b"\x7fELF") for card in ((7, 5), (12, 0)))


@pytest.mark.parametrize("resize", ["bilinear", "darknet", "opencv", "tensorflow"])
@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("image", [IN_ENGINE, SCALED, replace(IN_ENGINE, channels=1)], ids=["bytes", "scaled", "grey"])
def test_resizing_is_within_a_grey_level_of_the_hosts(fitted, image, fit, resize):
    image = replace(image, fit=fit, resize=resize)
    sizes = [(128, 96), (1920, 1080), (333, 777), (40, 25), (5000, 300), (1, 1), (60_000, 4)]
    pictures = [*(photo(*size) for size in sizes), photo(300, 200)[..., :1].copy()]
    got = fitted(pictures, image, "uint8" if image.in_engine else "float32")
    level = 1 if image.in_engine else 1 / 255 / 0.2
    for own, pixels in zip(got, pictures, strict=True):
        np.testing.assert_allclose(own, fit_image(pixels, image)[0], atol=1.1 * level, err_msg=str(pixels.shape))


@pytest.mark.parametrize(
    "settings",
    [
        {"resize": "bicubic"},
        {"resize": "bicubic", "height": 75, "width": 101},
        {"resize": "bicubic", "fit": "crop", "short_side": 141, "rounds_margin": True},
        {"fit": "letterbox", "short_side": 60, "in_corner": True, "fill": (124, 116, 104)},
    ],
)
def test_the_fits_of_pytorchs_libraries_give_the_hosts_own_bytes(fitted, settings):
    """With black and white, since a cubic overshoots them, and is clipped after each pass."""
    image = replace(IN_ENGINE, **settings)
    sizes = [(128, 96), (1920, 1080), (333, 777), (43, 25), (5000, 300)]
    pictures = [(photo(*size) * 3.0 - 255).clip(0, 255).astype(np.uint8) for size in sizes]
    for own, pixels in zip(fitted(pictures, image, "uint8"), pictures, strict=True):
        error = np.abs(own - fit_image(pixels, image)[0])
        assert error.max() <= 2 and (error > 0).mean() < 0.01, pixels.shape


def test_deep_pixels_are_not_rounded(fitted):
    pixels = photo(500, 400).astype(np.float32) / 50
    np.testing.assert_allclose(fitted([pixels], IN_ENGINE, "float32")[0], fit_image(pixels, IN_ENGINE)[0], atol=1e-3)


@pytest.mark.parametrize("resize", ["bicubic", "darknet"])
def test_a_turned_picture_is_read_upright(on_the_cpu, resize):
    image, pixels = replace(IN_ENGINE, resize=resize, fit="letterbox"), photo(333, 201)
    for turn, own in enumerate(on_the_cpu([in_place(pixels, turn) for turn in range(1, 9)], image, "uint8"), 1):
        np.testing.assert_allclose(own, fit_image(upright(pixels, turn), image)[0], atol=1.1, err_msg=str(turn))


@pytest.mark.parametrize("resize", ["bilinear", "darknet"])
def test_a_video_frame_is_read_from_its_two_planes(on_the_cpu, resize):
    image, luma = replace(IN_ENGINE, resize=resize), photo(320, 240)[..., :1].copy()
    chroma = photo(160, 120, 1)[..., :2].copy()
    planes = np.dstack([luma, chroma.repeat(2, 0).repeat(2, 1)])
    pixels = np.asarray(Image.frombytes("YCbCr", (320, 240), planes.tobytes()).convert("RGB"))
    frame = in_place(luma)._replace(chroma=Yuv(chroma.ctypes.data, "bt601", True))
    np.testing.assert_allclose(on_the_cpu([frame], image, "uint8")[0], fit_image(pixels, image)[0], atol=2)


def confetti(width, height):
    """Sharp edges between colours, where decoders differ most."""
    patches = np.random.default_rng(0).integers(30, 226, (height // 5 + 1, width // 3 + 1, 3), np.uint8)
    return patches.repeat(5, 0).repeat(3, 1)[:height, :width].copy()


def assert_libjpegs_pixels(got, jpeg):
    error = np.abs(got - upright_pixels(jpeg))
    assert error.mean() < 0.1 and error.max() <= 4, (error.mean(), error.max())


@pytest.mark.parametrize("size", [(402, 330), (403, 331)])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_a_jpegs_planes_become_libjpegs_colours(on_the_cpu, subsampling, size):
    """FFmpeg gives the planes here. Its inverse transform differs from libjpeg's in a few samples, as nvJPEG's does."""
    from trtstudio.runtime.gpu.nvjpeg import decoded_image

    jpeg, planes = jpeg_of(confetti(*size), subsampling=subsampling), np.zeros((3, *size[::-1]), np.uint8)
    with av.open(io.BytesIO(jpeg.data)) as file:
        for own, plane in zip(planes, next(file.decode()).planes, strict=True):
            rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
            own[: plane.height, : plane.width] = rows[: plane.height, : plane.width]
    image = replace(IN_ENGINE, width=size[0], height=size[1])
    assert_libjpegs_pixels(on_the_cpu([decoded_image(jpeg, planes.ctypes.data)], image, "uint8")[0], jpeg)


def test_libjpegs_own_planes_become_its_very_pixels(on_the_cpu):
    from trtstudio.runtime.gpu.nvjpeg import decoded_image

    def planes_at(size):
        with Image.open(io.BytesIO(jpeg.data)) as file:
            file.draft("YCbCr", size)
            return np.asarray(file).transpose(2, 0, 1).copy()

    jpeg = jpeg_of(confetti(402, 330), subsampling="4:2:0")
    planes = planes_at((402, 330))
    planes[1:, :165, :201] = planes_at((201, 165))[1:]  # at half size it leaves the colours as they are stored
    got = on_the_cpu([decoded_image(jpeg, planes.ctypes.data)], replace(IN_ENGINE, width=402, height=330), "uint8")
    assert (got[0] != upright_pixels(jpeg)).mean() < 1e-3


@pytest.mark.gpu
@pytest.mark.parametrize("has_hardware", [True, False])
@pytest.mark.parametrize("size", [(402, 330), (403, 331)])
def test_nvjpeg_gives_libjpegs_colours_at_sharp_edges(size, has_hardware, monkeypatch):
    from trtstudio.runtime.gpu import fitting, nvjpeg

    monkeypatch.setattr(fitting, "_hardware_share", lambda: fitting.SHARES)
    monkeypatch.setattr(fitting, "decode_jpeg", None)  # so that the host cannot step in
    if not has_hardware:
        monkeypatch.setattr(nvjpeg, "HardwareDecoder", Mock(side_effect=nvjpeg.NvJpegError))
    jpegs = [jpeg_of(confetti(*size), subsampling=kind) for kind in (0, 1, 2)] + [jpeg_of(confetti(*size), mode="L")]
    got, _ = on_the_gpu(jpegs, replace(IN_ENGINE, width=size[0], height=size[1]), "uint8")
    for own, jpeg in zip(got, jpegs, strict=True):
        assert_libjpegs_pixels(own, jpeg)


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
