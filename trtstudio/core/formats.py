"""The model formats, as plain facts. An entry names its reader, which is loaded only when its files turn up."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

# What a signature is searched in: the start of the file, the names in a folder or a zip (one on each line), or the
# name of a protobuf message. "numbers" is a file of bare numbers after a version. "name" is the name of a binary file
# whose content says nothing, and "config" the config.json in a folder whose names match.
Container: TypeAlias = Literal["binary", "text", "hdf5", "numbers", "folder", "config", "zip", "protobuf", "name"]


@dataclass(frozen=True, eq=False)
class FileKind:
    """Known by its content. The suffixes are only for the window, which opens no file."""

    suffixes: tuple[str, ...]
    signatures: Mapping[Container, bytes]  # regular expressions


@dataclass(frozen=True)
class Format:
    title: str
    reader: str  # the module whose `open_model` is described in readers/base.py
    whole: tuple[FileKind, ...] = ()  # files that can hold a whole model
    halves: tuple[FileKind, FileKind] | None = None  # a description and its weights, as companions
    weights_ending: str = ""  # a regular expression for what the weights' name may add to the description's
    names_file: str = ""  # a regular expression for the name of a list of class names that can be one of its files
    options: tuple[str, ...] = ()  # those fields of Options that it takes and some other format does not
    no_reference: str = ""  # why its own framework is never the reference
    libraries: tuple[str, ...] = ()  # an export records their versions
    always_batched: bool = False  # no layer looks at another sample

    @property
    def kinds(self) -> tuple[FileKind, ...]:
        return (*self.whole, *(self.halves or ()))

    def takes_names(self, file: Path) -> bool:
        return bool(self.names_file and re.search(self.names_file, file.name.lower()))

    def stems_of(self, weights: Path) -> set[str]:
        """The names that tie another file to a weights file."""
        return {weights.stem.lower(), re.sub(self.weights_ending, "", weights.stem.lower())}


NAMES = FileKind((".names",), {})  # any other plain text
H5 = FileKind((".h5", ".hdf5"), {"hdf5": b""})
KERAS_ARCHIVE = FileKind((".keras",), {"zip": rb"(?ms)\A(?=.*^config\.json$).*^model\.weights\."})
# json.dump(model.to_json(), file) quotes the whole text once more.
KERAS_JSON = FileKind(
    (".json",), {"text": rb'(?s)\A\s*"?\{(?!.*"modelTopology").*?"(class_name|keras_version)\\?"\s*:'}
)
DARKNET_CFG = FileKind((".cfg",), {"text": rb"(?im)(^|\r)[ \t]*\[[ \t]*(net|network|conv|convolutional)[ \t]*\]"})
DARKNET_WEIGHTS = FileKind((".weights",), {"numbers": b""})
SAVED_MODEL = FileKind(
    (".pb", ".pbtxt"),
    {"folder": rb"(?m)^saved_model\.pb(txt)?$", "protobuf": b"saved", "text": rb"(?m)^saved_model_schema_version *:"},
)
GRAPHDEF = FileKind((".pb",), {"protobuf": b"graphdef"})
GRAPHDEF_TEXT = FileKind((".pbtxt",), {"text": rb"(?m)^[ \t]*node *:? *\{"})
ONNX = FileKind((".onnx",), {"protobuf": b"onnx"})
PT2 = FileKind((".pt2",), {"zip": rb"(?m)(^|/)(archive_format|serialized_exported_program\.json)$"})
TORCH_ZIP = FileKind((".pt", ".pth", ".torchscript", ".ckpt", ".bin", ".tar"), {"zip": rb"(?m)(^|/)data\.pkl$"})
# A pickle that starts with PyTorch's magic number or, older still, a tar archive.
TORCH_LEGACY = FileKind(
    (".pt", ".pth"), {"binary": rb"(?s)\A(\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9c|(.{512}){0,2}sys_info\0)"}
)
PICKLE = FileKind(
    (".pkl", ".pickle"), {"binary": rb"(?s)\A\x80[\x02-\x05][\x95c}\](].*?torch\.(nn|_utils|storage|_tensor)\b"}
)
SAFETENSORS = FileKind((".safetensors",), {"binary": rb'(?s)\A.{4}\0{4}\{\s*"'})
HUB_FOLDER = FileKind(
    (),
    {
        "folder": rb"(?m)^(model|pytorch_model)([-.][\w.-]+)?\.(safetensors|bin)$",
        "config": rb'"(model_type|architectures?)"\s*:',
    },
)
TFLITE = FileKind((".tflite", ".lite"), {"binary": rb"(?s)\A.{4}TFL3"})
# Any one of its files. A folder of them is opened as those files.
CHECKPOINT = FileKind(
    (".meta", ".index"),
    {
        # The list of steps, an index, or the single file of TensorFlow before 0.12.
        "binary": rb"(?s)\A(model_checkpoint_path:|\0\0.\x08.\x1a\x02\x08\x01|\0\0([\x80-\xff]{0,3}[\0-\x7f]\x0a){2})",
        "protobuf": b"metagraph",
        "name": rb"\.data-\d+-of-\d+$",
    },
)

# The first signature that matches counts.
FORMATS: dict[str, Format] = {
    "keras": Format(
        "Keras",
        "trtstudio.readers.keras.model",
        whole=(H5, KERAS_ARCHIVE),
        halves=(KERAS_JSON, H5),
        weights_ending=r"\.weights$",
        options=("treat", "custom_code", "anchors"),
        libraries=("h5py",),
    ),
    "darknet": Format(
        "Darknet",
        "trtstudio.readers.darknet.model",
        halves=(DARKNET_CFG, DARKNET_WEIGHTS),
        weights_ending=r"_(best|last|final|ema|\d+)$",
        names_file=".",
        options=("classes",),
        no_reference="Darknet itself is not a part of TRT Studio.",
        always_batched=True,
    ),
    "tensorflow": Format(
        "TensorFlow",
        "trtstudio.readers.tensorflow.model",
        whole=(SAVED_MODEL, GRAPHDEF, GRAPHDEF_TEXT),
        names_file=r"\.pbtxt$",  # the Object Detection API's label map
        options=("anchors",),
        libraries=("tensorflow", "tf2onnx"),
    ),
    "onnx": Format(
        "ONNX",
        "trtstudio.readers.onnx.model",
        whole=(ONNX,),
        options=("anchors",),
        no_reference="An ONNX file does not bring that program with it.",
    ),
    "pytorch": Format(
        "PyTorch",
        "trtstudio.readers.pytorch.model",
        whole=(PT2, TORCH_ZIP, TORCH_LEGACY, PICKLE, SAFETENSORS),
        options=("trust_code", "custom_code"),
    ),
    "huggingface": Format(
        "Hugging Face", "trtstudio.readers.huggingface.model", whole=(HUB_FOLDER,), options=("trust_code",)
    ),
    "tflite": Format(
        "TensorFlow Lite",
        "trtstudio.readers.tflite.model",
        whole=(TFLITE,),
        names_file=".",
        options=("anchors",),
        libraries=("ai-edge-litert",),
    ),
    "checkpoint": Format(
        "TensorFlow checkpoint",
        "trtstudio.readers.checkpoint.model",
        whole=(CHECKPOINT,),
        names_file=".",
        options=("anchors",),
        libraries=("tensorflow", "tf2onnx"),
    ),
}
_KINDS = (*(kind for entry in FORMATS.values() for kind in entry.kinds), NAMES)
MODEL_SUFFIXES = tuple(dict.fromkeys(suffix for kind in _KINDS for suffix in kind.suffixes))
# Other programs' files end in these too.
SHARED_SUFFIXES = (".json", ".cfg", ".pbtxt", ".names", ".bin", ".tar", ".pkl", ".pickle", ".meta", ".index")
