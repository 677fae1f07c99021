from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.runtime.special_models import dot_finder
from trtstudio.core.jobs import Convert
from trtstudio.core.options import Options
from trtstudio.pipeline.convert import convert
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.datasets.tiles.boxes import region_boxes
from trtstudio.runtime.datasets.tiles.grid import regions
from trtstudio.runtime.model import Model
from trtstudio.runtime.pages.base import Bands, array_page
from trtstudio.runtime.pages.pixels import PixelReader
from trtstudio.runtime.spec import Detection, Detector, ImagePreprocessing, TaskSpec


def test_every_dot_is_found_once(tmp_path):
    pixels = np.zeros((560, 600, 3), np.uint8)
    rng = np.random.default_rng(0)
    pixels[rng.integers(560, size=100), rng.integers(600, size=100)] = 255
    pixels[np.ix_([0, 47, 48, 511, 512, 559], [0, 47, 48, 511, 512, 599])] = 255
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(256, 256))
    plan = dot_finder(tmp_path)
    with Model(plan.folder, cpu=True, export_spec=plan.export_spec) as model:
        found = [box.box for it in model.predict([tmp_path / "a.tif"], tiles="on") for box in it.detections]
    assert sorted([round(top), round(left)] for left, top, *_ in found) == np.argwhere(pixels[..., 0]).tolist()


def seeing_rectangles(image, overlap):
    """Stands in for a detector of objects of any size, which boxes what it sees of each, a little off."""

    def boxes(tile):
        for value in np.unique(tile[tile > 0]):
            rows, columns = np.nonzero(tile[..., 0] == value)
            box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            noise = np.random.default_rng([int(value), *box]).uniform(-0.5, 0.5, 4)
            yield Detection(int(value) % 2, "", 0.5 + noise[0] / 2, tuple(box + noise))

    return SimpleNamespace(
        export_spec=SimpleNamespace(image=image, task=TaskSpec("detect", detector=Detector(2))),
        options=DataOptions(overlap=overlap),
        batch_size=8,
        remark=lambda _: None,
        images=lambda frames: [[SimpleNamespace(detections=tuple(boxes(frame.image))) for frame in frames]],
    )


@pytest.mark.parametrize("overlap", [None, 16])
@pytest.mark.parametrize("seed", range(3))
def test_objects_up_to_a_tile_large_get_one_whole_box(overlap, seed):
    rng, pixels, wanted = np.random.default_rng(seed), np.zeros((610, 650, 1), np.uint8), []
    while len(wanted) < 60:
        width, height = rng.integers(6, 64, 2)
        left, top = (rng.choice([rng.integers(600), 512 - side // 2]) for side in (width, height))
        if not (place := pixels[top : top + height, left : left + width]).any():
            place[...] = len(wanted) + 1
            wanted.append((left, top, left + place.shape[1], top + place.shape[0]))
    image, page = ImagePreprocessing("x", 64, 64, 1, False), array_page(pixels, Bands(1, pixels.dtype, 1))
    reader, predictor = PixelReader("a", [page], 1), seeing_rectangles(image, overlap)
    found = [it.box for region in regions(page, image) for it in region_boxes(None, reader, page, region, predictor)]
    apart = np.abs(np.array(found)[:, None] - wanted).max(2)
    assert len(found) == len(wanted)
    assert apart.min(0).max() < 1


def test_a_published_detector_finds_each_face_of_a_mosaic_once(corpus, tmp_path):
    face = np.load(corpus / "darknet/yoloface-50k.npz")["in_0"][0].transpose(1, 2, 0)
    face = np.asarray(Image.fromarray(face).resize((40, 40)))
    pixels, corners = np.full((600, 640, 3), 128, np.uint8), [(y, x) for y in (3, 250, 490) for x in range(9, 600, 97)]
    for top, left in corners:
        pixels[top : top + 40, left : left + 40] = face
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    job = Convert((corpus / "darknet/yoloface-50k.cfg",), tmp_path / "out", Options(precision="fp32", timing=False))
    with Model(convert(job).folder, cpu=True) as model:
        answers = model.predict([tmp_path / "a.tif"], tiles="on", score_threshold=0.75)
        found = [box.box for it in answers for box in it.detections]
    centres = np.reshape(found, (-1, 2, 2)).mean(1)[:, ::-1]
    is_on = np.abs(centres[:, None] - np.add(corners, 20)).max(2) < 20
    assert is_on.sum(0).tolist() == [1] * len(corners)
    assert len(found) == len(corners)
