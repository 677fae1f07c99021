"""Runs this export: python run.py FILE_OR_FOLDER...

It needs Python 3.10 or later, the runtime/ folder beside it and: pip install numpy pillow cuda-bindings, with the
TensorRT that manifest.json names. With classic TensorRT alone, as on a Jetson, the first run builds an engine, which
takes minutes. --cpu runs the ONNX graph instead, and needs onnxruntime. Where a kind or size of input needs another
library, it says which. A file that cannot be used is named, and the others are run.

In your own program:

    from runtime.model import Model

    with Model("path/to/this/folder") as model:
        outputs = model.run({"input name": array})
"""

import argparse
import sys
import warnings
from pathlib import Path

from runtime.errors import UserError
from runtime.model import Model
from runtime.regions import RegionJoiner
from runtime.text import escape_unprintable_output, prediction_text, printable

escape_unprintable_output()
warnings.formatwarning = lambda message, *_, **__: printable(f"Warning: {message}\n")

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("inputs", nargs="+", help="pictures, video, tables, text, sound or NumPy files, or folders of them")
parser.add_argument("--cpu", action="store_true", help="run the ONNX graph in place of the engine")
parser.add_argument("--gpu", type=int, default=0, help="which GPU, from 0")
parser.add_argument("--dla", action="store_true", help="run the FP16 layers on a Jetson's DLA")
parser.add_argument("--cuda", choices=["auto", "cuda-bindings", "pycuda"], default="auto")
arguments = parser.parse_args()


def show_skipped(file: Path, error: UserError) -> None:
    print(printable(f"Skipped {file}: {error}"), file=sys.stderr)


used = False
try:
    folder = Path(__file__).parent
    with Model(folder, cpu=arguments.cpu, gpu=arguments.gpu, cuda=arguments.cuda, dla=arguments.dla) as model:
        for found in filter(None, map(RegionJoiner().add, model.predict(arguments.inputs, on_skip=show_skipped))):
            print(prediction_text(found, model.device, model.export_spec.task))
            used = True
except (UserError, OSError) as error:
    sys.exit(printable(str(error)))
sys.exit(0 if used else "Nothing could be used.")
