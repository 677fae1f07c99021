from dataclasses import astuple, replace

import numpy as np
import pytest
from PIL import Image

from tests.readers.darknet.by_hand import resize
from tests.runtime.decoded import open_image
from trtstudio.runtime.errors import UserError
from trtstudio.runtime.images import fit_image
from trtstudio.runtime.spec import ImagePreprocessing

DARKNET = ImagePreprocessing("input", 320, 416, 3, True, 1 / 255, resize="darknet")


def noise(height, width):
    """Any smoothing, or a shift of a fraction of a pixel, changes noise beyond recognition."""
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def fitted(pixels, **changes):
    values, placement = fit_image(pixels, replace(DARKNET, **changes))
    return values.transpose(1, 2, 0) * 255, placement


@pytest.mark.parametrize("size", [(1080, 1920), (2001, 777), (500, 300), (37, 53)])
def test_stretching_is_darknets_resize(size):
    pixels = noise(*size)
    got, placement = fitted(pixels)
    np.testing.assert_allclose(got, resize(pixels, 320, 416), atol=1e-3)
    assert astuple(placement) == pytest.approx((0, 0, size[1], size[0]))


@pytest.mark.parametrize(
    ("size", "inner", "corner"),
    [
        ((1080, 1920), (234, 416), (43, 0)),
        ((2001, 777), (320, 124), (0, 146)),
        ((999, 1501), (276, 416), (22, 0)),
        ((1500, 1001), (320, 213), (0, 101)),
    ],
)
def test_a_letterbox_is_centred_on_half_grey(size, inner, corner):
    pixels, expected = noise(*size), np.full((320, 416, 3), 127.5)
    expected[corner[0] : corner[0] + inner[0], corner[1] : corner[1] + inner[1]] = resize(pixels, *inner)
    got, placement = fitted(pixels, fit="letterbox")
    np.testing.assert_allclose(got, expected, atol=1e-3)
    # Darknet's own way back, for the point at a third of the input.
    x = (1 / 3 - (416 - inner[1]) / 2 / 416) / (inner[1] / 416) * size[1]
    y = (1 / 3 - (320 - inner[0]) / 2 / 320) / (inner[0] / 320) * size[0]
    assert (placement.left + placement.width / 3, placement.top + placement.height / 3) == pytest.approx((x, y))


def test_a_classifier_scales_the_shorter_side_and_takes_the_centre():
    pixels = noise(600, 1001)
    got, _ = fitted(pixels, height=224, width=224, fit="crop")
    np.testing.assert_allclose(got, resize(pixels, 224, 373)[:, 74:298], atol=1e-3)


def test_an_engine_that_takes_bytes_gets_the_nearest():
    pixels = noise(1080, 1920)
    got, _ = fit_image(pixels, replace(DARKNET, in_engine=True))
    assert got.dtype == np.uint8 and np.abs(got - resize(pixels, 320, 416)).max() <= 0.501


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("method", ["darknet", "bilinear"])
@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 2)])
def test_images_of_extreme_shapes(fit, method, size):
    got, _ = fitted(np.full((*size, 3), 200, np.uint8), fit=fit, resize=method)
    assert got.shape == (320, 416, 3) and got.max() == pytest.approx(200)


def test_a_preset_is_applied_in_the_models_channel_order():
    image = ImagePreprocessing("x", 1, 1, 3, False, 0.5, (1, 2, 3), (2, 2, 4), bgr=True)
    assert fit_image(np.uint8([[[10, 20, 30]]]), image)[0].tolist() == [[[7, 4, 0.5]]]
    assert fit_image(np.uint8([[[255, 0, 0]]]), ImagePreprocessing("x", 1, 1, 1, False))[0].tolist() == [[[76]]]


@pytest.mark.parametrize(
    ("image", "suffix", "expected"),
    [
        (Image.new("L", (2, 2), 9), "png", [9, 9, 9]),
        (Image.new("RGBA", (2, 2), (1, 2, 3, 0)), "png", [255, 255, 255]),
        (Image.new("I;16", (2, 2), 257 * 200), "png", [200, 200, 200]),
        (Image.new("F", (2, 2), 0.2), "tiff", [51, 51, 51]),
        (Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "tiff", [255, 0, 0]),
        (Image.new("RGB", (2, 2), (0, 0, 255)).convert("P"), "gif", [0, 0, 255]),
    ],
)
def test_every_kind_of_image_opens_as_rgb(tmp_path, image, suffix, expected):
    image.save(tmp_path / f"a.{suffix}")
    assert open_image(tmp_path / f"a.{suffix}")[0, 0].tolist() == pytest.approx(expected)


def test_a_phone_image_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise(4, 6)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(open_image(tmp_path / "a.png"), np.rot90(noise(4, 6), -1))


def test_a_cut_off_image_is_named(tmp_path):
    Image.fromarray(noise(64, 64)).save(file := tmp_path / "a.jpg")
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(UserError, match=r"a\.jpg cannot be read as a picture"):
        open_image(file)


@pytest.mark.parametrize(("rounds_margin", "top", "left"), [(False, 5, 45), (True, 6, 46)])
def test_a_crop_is_cut_from_the_middle_after_the_short_side_is_scaled(rounds_margin, top, left):
    pixels = noise(470, 631) // 2 + 64
    settings = {"fit": "crop", "resize": "bicubic", "short_side": 235, "rounds_margin": rounds_margin}
    got, _ = fitted(pixels, height=224, width=224, **settings)
    whole = np.asarray(Image.fromarray(pixels).resize((315, 235), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(got, whole[top : top + 224, left : left + 224], atol=1.01)


@pytest.mark.parametrize(("size", "scaled"), [((480, 640), (80, 106)), ((900, 300), (133, 44)), ((133, 133), (80, 80))])
def test_a_letterbox_in_the_corner_scales_the_short_side_as_far_as_the_long_one_fits(size, scaled):
    settings = {"fit": "letterbox", "resize": "bilinear", "short_side": 80, "in_corner": True, "fill": (1, 2, 3)}
    pixels = noise(*size)
    got, placement = fitted(pixels, height=133, width=133, **settings)
    wanted = np.full((133, 133, 3), (1, 2, 3))
    narrow = Image.fromarray(pixels).resize((scaled[1], size[0]), Image.Resampling.BILINEAR)
    wanted[: scaled[0], : scaled[1]] = narrow.resize(scaled[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(got, wanted, atol=1e-3)
    assert astuple(placement) == pytest.approx((0, 0, 133 * size[1] / scaled[1], 133 * size[0] / scaled[0]))


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [("opencv", [0, 25, 75, 100]), ("tensorflow", [0, 50, 100, 100]), ("darknet", [0, 100 / 3, 200 / 3, 100])],
)
def test_each_library_takes_its_points_from_other_places(kind, wanted):
    pixels = np.array([[[0] * 3, [100] * 3]], np.uint8)
    np.testing.assert_allclose(fitted(pixels, height=1, width=4, resize=kind)[0][0, :, 0], wanted, atol=1e-3)


@pytest.mark.parametrize(("size", "scaled"), [((100, 400), (50, 200)), ((400, 100), (200, 50)), ((20, 80), (50, 200))])
def test_a_tall_picture_too_is_filtered_along_its_rows_first(size, scaled):
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    image = ImagePreprocessing("x", 40, 40, 3, False, in_engine=True, fit="crop", resize="bicubic", short_side=50)
    whole = Image.fromarray(pixels).resize((scaled[0], size[1]), Image.BICUBIC).resize(scaled, Image.BICUBIC)
    left, top = ((side - 40) // 2 for side in scaled)
    assert (fit_image(pixels, image)[0] != np.asarray(whole)[top : top + 40, left : left + 40]).mean() < 0.002
