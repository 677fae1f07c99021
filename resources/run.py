"""Runs this export: python run.py PICTURE_OR_ARRAY...

It needs the runtime/ folder beside it and: pip install numpy pillow cuda-bindings, with the TensorRT that
manifest.json names. --cpu runs the ONNX graph instead, and needs onnxruntime.

In your own program:

    from runtime.model import Model

    with Model("path/to/this/folder") as model:
        outputs = model.run({"input name": array})
"""

import argparse
import sys
from pathlib import Path

from runtime.errors import UserError
from runtime.model import Model

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("inputs", nargs="+", help="pictures, .npy or .npz files, or folders of them")
parser.add_argument("--cpu", action="store_true", help="run the ONNX graph in place of the engine")
parser.add_argument("--gpu", type=int, default=0, help="which GPU, from 0")
parser.add_argument("--cuda", choices=["auto", "cuda-bindings", "pycuda"], default="auto")
arguments = parser.parse_args()

try:
    with Model(Path(__file__).parent, cpu=arguments.cpu, gpu=arguments.gpu, cuda=arguments.cuda) as model:
        for prediction in model.predict(arguments.inputs):
            print(f"{prediction.file}, on the {model.gpu.name if model.gpu else 'CPU'}")
            if prediction.detections is None:
                for name, array in prediction.outputs.items():
                    print(f"  {name} {array.shape}: {array.ravel()[:8].tolist()}")
            for found in prediction.detections or ():
                print(f"  {found.label} {found.score:.2f} at {[round(edge) for edge in found.box]}")
except UserError as error:
    sys.exit(str(error))
