"""What the check of new sizes costs a run, on the GPU: python benchmarks/size_check.py TEXT_MODEL WORK [CASE...]

TEXT_MODEL is a Hugging Face folder, such as DistilBERT's. The data and the exports are made in WORK, and reused. Each
run opens its export anew, as `trtstudio run` does, and finds the kernels that an earlier run compiled. It needs torch.
"""

import contextlib
import functools
import runpy
import shutil
import time
from pathlib import Path

import numpy as np
from files_to_table import chosen_cases, converted, in_turns

from trtstudio.results.folder import run_to_folder
from trtstudio.runtime.model import Model
from trtstudio.runtime.predictor import Predictor

TEXTS, SIGNALS = 20_000, 2_000
STEPS = range(180, 220)
WORDS = ("the", "film", "is", "not", "a", "moving", "story", "but", "dull", "and", "long", "well", "acted")
ENCODER = """
from torch import nn

class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(32, 256), nn.Linear(256, 10)
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(4)))

    def forward(self, signal):
        return self.head(self.layers(self.embed(signal)).mean(1))

model = Encoder()
"""


def written_texts(file: Path, count: int) -> Path:
    random = np.random.default_rng(0)
    lengths = random.lognormal(3.5, 1, count).astype(int).clip(3, 500)
    file.write_text("\n".join(" ".join(random.choice(WORDS, length)) for length in lengths), "utf-8")
    return file


def texts(text_model: Path, work: Path) -> tuple[Path, Path]:
    return converted(work / "texts", text_model), written_texts(work / "texts.txt", TEXTS)


def texts_with_samples(text_model: Path, work: Path) -> tuple[Path, Path]:
    samples = written_texts(work / "samples.txt", 32)
    export = converted(work / "texts_with_samples", text_model, "--samples", samples, "--keep-samples")
    return export, written_texts(work / "texts.txt", TEXTS)


def signals(_: Path, work: Path) -> tuple[Path, Path]:
    if not (folder := work / "signal_files").exists():
        import torch

        torch.manual_seed(0)
        (work / "encoder.py").write_text(ENCODER)
        torch.save(runpy.run_path(str(work / "encoder.py"))["model"].state_dict(), work / "encoder.pth")
        folder.mkdir()
        random = np.random.default_rng(0)
        for number, steps in enumerate(random.choice(STEPS, SIGNALS)):
            np.save(folder / f"{number:04}.npy", random.standard_normal((steps, 32), np.float32))
    flags = "--custom-code", work / "encoder.py", "--input", "1:1:32x16:200:400x32"
    return converted(work / "signals", work / "encoder.pth", *flags), folder


def seconds(export: Path, data: Path, checks: bool) -> float:
    shutil.rmtree(results := export.with_name(f"{export.name}_results"), ignore_errors=True)
    started = time.perf_counter()
    with Model(export) as model, contextlib.closing(Predictor(model)) as predictor:
        assert model.engine and model.engine.size_check
        if not checks:
            model.engine.size_check = None
        outcome = run_to_folder([data], [predictor], results)
    assert outcome.samples and not outcome.skipped
    return time.perf_counter() - started


def main() -> None:
    cases = chosen_cases(__doc__, "text_model", texts, texts_with_samples, signals)
    print("| Work | With the check, s | Without | With / without |")
    for name, case in cases.items():
        run = functools.partial(seconds, *case())
        run(False)
        checked, bare = in_turns(functools.partial(run, True), functools.partial(run, False), rounds=2)
        print(f"| {name} | {checked:.2f} | {bare:.2f} | {checked / bare:.2f} |", flush=True)


if __name__ == "__main__":
    main()
