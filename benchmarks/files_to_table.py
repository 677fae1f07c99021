"""Files to results on the GPU, beside each peer: python benchmarks/files_to_table.py MODELS WORK [CASE...]

MODELS holds resnet50.h5 and unet.h5 (from keras_models.py), and yolov4-tiny as .cfg and .weights. The data and the
exports are made in WORK, and reused; they take 5 GB. Both sides have their model loaded and warm before the clock
starts, and the files are in the page cache. It needs torch, torchvision and PyNvVideoCodec.
"""

import argparse
import contextlib
import functools
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trtstudio.results.folder import run_to_folder
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.model import Model
from trtstudio.runtime.predictor import Predictor

PHOTOS, FRAMES, ROUNDS, BOXES = 10_000, 12_000, 3, 20
MODELS = {
    "resnet50": ["resnet50.h5", "--preset", "caffe"],
    "yolov4-tiny": ["yolov4-tiny.cfg"],
    "unet": ["unet.h5", "--preset", "0-1"],
}


def converted(folder: Path, *arguments: object) -> Path:
    if not folder.exists():
        flags = [*map(str, arguments), "--precision", "fp16", "--no-timing", "-o", folder]
        subprocess.run([sys.executable, "-m", "trtstudio", "convert", *flags], check=True, stdout=sys.stderr)
    return folder


def export(models: Path, work: Path, name: str) -> Path:
    file, *flags = MODELS[name]
    return converted(work / name, models / file, *flags)


@contextlib.contextmanager
def ours(model: Model, data: Path, **options: object) -> Iterator[tuple[Callable[[], float], Predictor]]:
    """What runs the data into a new results folder, and gives the seconds that it took."""

    def run() -> float:
        shutil.rmtree(results := data.with_name("results"), ignore_errors=True)
        started = time.perf_counter()
        outcome = run_to_folder([data], [predictor], results)
        assert outcome.samples and not outcome.skipped and "on the CPU" not in str(outcome.remarks)
        return time.perf_counter() - started

    with contextlib.closing(Predictor(model, DataOptions(**options))) as predictor:
        predictor.warm_up()
        yield run, predictor


def in_turns(*routes: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    """The median seconds of each."""
    return [statistics.median(own) for own in zip(*([route() for route in routes] for _ in range(rounds)), strict=True)]


def row(work: str, peer: str, count: float, seconds: float, peer_seconds: float) -> None:
    rates = f"{count / seconds:,.0f} | {count / peer_seconds:,.0f} | {peer_seconds / seconds:.2f}"
    print(f"| {work} | {peer} | {rates} |", flush=True)


def photos(work: Path) -> Path:
    from jpeg_peer import write_photos

    if not (work / "photos").exists():
        write_photos(work / "photos", PHOTOS)
    return work / "photos"


def jpegs(models: Path, work: Path) -> None:
    from jpeg_peer import TorchPeer

    folder, peer, table = photos(work), TorchPeer(), work / "peer.csv"
    peer.with_nvjpeg(folder, table, 4)
    threads = min((2, 4, 8), key=lambda count: peer.with_nvjpeg(folder, table, count))
    with Model(export(models, work, "resnet50")) as model, ours(model, folder) as (run, _):
        run()
        seconds = in_turns(run, lambda: peer.with_nvjpeg(folder, table, threads), rounds=2)
    row("ResNet50, JPEGs", f"PyTorch with nvJPEG on {threads} threads", PHOTOS, *seconds)


def jpegs_on_cpu(models: Path, work: Path) -> None:
    from jpeg_peer import TorchPeer

    folder, peer = photos(work), TorchPeer()
    with Model(export(models, work, "resnet50")) as model, ours(model, folder, decoder="cpu") as (run, _):
        seconds = in_turns(run, lambda: peer.with_data_loader(folder, work / "peer.csv"), rounds=1)
    row("the same, decoded on the CPU", "PyTorch's DataLoader", PHOTOS, *seconds)


def evaluate(models: Path, work: Path) -> None:
    from trtstudio.labels import find_labels
    from trtstudio.metrics import scorer_for
    from trtstudio.pipeline.evaluate_loop import score

    if not (folder := work / "classes").exists():
        for number, file in enumerate(photos(work).iterdir()):
            (folder / f"{number % 1000:03}").mkdir(parents=True, exist_ok=True)
            (folder / f"{number % 1000:03}" / file.name).hardlink_to(file)
    with Model(export(models, work, "resnet50")) as model, ours(model, folder) as (run, predictor):
        scorer = scorer_for(find_labels(folder, None, model.export_spec), model.export_spec)

        def engine_side() -> float:
            started = time.perf_counter()
            score(scorer, [predictor])
            return time.perf_counter() - started

        run()
        seconds = in_turns(engine_side, run, rounds=2)
    row("ResNet50, the engine's side of evaluate", "run", PHOTOS, *seconds)


def video(models: Path, work: Path) -> None:
    from video_peer import decoding_rate, write_video

    if not (file := work / "video.mp4").exists():
        write_video(file, FRAMES)
    with Model(export(models, work, "yolov4-tiny")) as model:
        # Seeded weights detect nothing real, so the threshold is set to leave some boxes.
        scores = np.sort(next(model.predict([file], score_threshold=1)).outputs["candidates"][0, :, 4:], axis=None)
        with ours(model, file, score_threshold=float(scores[-BOXES - 1])) as (run, _):
            run()
            seconds = in_turns(run, lambda: FRAMES / decoding_rate(file, FRAMES // 2), rounds=1)
    row("YOLOv4-tiny, H.264 frames", "decoding alone, in six NVDEC sessions", FRAMES, *seconds)


def slide(models: Path, work: Path) -> None:
    from slide_peer import reading_seconds, tile_count, write_slide
    from turns import without_copies

    if not (file := work / "slide.tif").exists():
        write_slide(file)
    with Model(export(models, work, "unet")) as model, ours(model, file) as (run, predictor):
        tiles, size, spec = tile_count(file, predictor)[0], predictor.batch_size, model.export_spec.inputs[0]
        noise = np.random.default_rng(0).integers(0, 256, (size, *spec.opt_shape[1:]), np.uint8)
        launch = without_copies(model.engine, {spec.name: noise})

        def engine_alone() -> float:
            started = time.perf_counter()
            for _ in range(-(-tiles // size)):
                launch()
            return time.perf_counter() - started

        seconds, engine = in_turns(run, engine_alone, rounds=1)
    reading = reading_seconds(file)
    peer = f"the slower of reading ({reading:.2f} s) and the engine alone ({engine:.2f} s)"
    row(f"U-Net, {tiles:,} tiles of a TIFF", peer, tiles, seconds, max(reading, engine))


def chosen_cases(description: str | None, source: str, *cases: Callable[[Path, Path], Any]) -> dict[str, Any]:
    """Those that the command line names, each with its two folders filled in."""
    named = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, metavar=source)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", default=list(named), metavar="CASE", help=", ".join(named))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    return {name: functools.partial(named[name], arguments.source, arguments.work) for name in arguments.cases}


def main() -> None:
    cases = chosen_cases(__doc__, "models", jpegs, jpegs_on_cpu, evaluate, video, slide)
    print("| Work | Peer | Ours, a second | The peer's | Ours / the peer's |")
    for case in cases.values():
        case()


if __name__ == "__main__":
    main()
