"""The files that people bring in place of a model: how each is known, what it is, and what to do."""

from __future__ import annotations

import re

TAKEN = "Choose a PyTorch, Hugging Face, Keras, TensorFlow, TensorFlow Lite, Darknet or ONNX model."

EMPTY = "is empty. The download or copy probably failed: get the file again."
CUT_OFF = "is cut off: it ends in the middle of its data. The download or copy did not finish: get the file again."
UNKNOWN = f"is not a kind of model file that TRT Studio reads, or it is damaged. {TAKEN}"
ARCHIVE = "is an archive. Unpack it, and choose what is inside."
NOT_ITS_KIND = (
    "is plain text, not a Darknet {} file. It may be an error message that was saved in place of the download: open "
    "it in an editor to see, and get the file again."
)
ARRAYS = f"holds NumPy arrays, not a model. Arrays can be given as samples once a model is open. {TAKEN}"
PICTURE = f"is a picture, not a model. Pictures can be given as samples once a model is open. {TAKEN}"
DOCUMENT = f"is an office document, not a model. {TAKEN}"
WEB_PAGE = (
    "is a web page that was saved in place of the model. Open the link in a browser, and use the page's Download "
    "(on GitHub, Raw) button."
)
PYTHON = (
    "is Python code, and was not run. If it defines the model, open the trained weights, and give this file with them "
    "(--custom-code)."
)
ADAPTER = (
    "is only an adapter (such as LoRA), which changes another model and cannot run alone. Ask its author for the "
    "merged model (merge_and_unload), and drop that folder."
)
_CAFFE = "is a Caffe file. Convert the model to ONNX, and choose the .onnx file."
_OTHER_FRAMEWORK = "belongs to another framework ({}). Export the model from there to ONNX, and choose the .onnx file."


def _table(*rows: tuple[bytes, str]) -> tuple[tuple[re.Pattern[bytes], str], ...]:
    return tuple((re.compile(pattern, re.DOTALL), text) for pattern, text in rows)


# Matched against the start of the file.
BY_SIGNATURE = _table(
    (
        rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)",
        "is a Git LFS pointer, a short note that stands in for the real file. Run 'git lfs pull' in its repository, "
        "or use the Download button on the file's web page.",
    ),
    (
        rb"(/annex/objects/|(\.\./)*\.git/annex/)",
        "is a git-annex pointer, a short note that stands in for the real file. Run 'git annex get' on it.",
    ),
    (rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype\s+html|html|head|body)\b", WEB_PAGE),
    (
        rb"(?i)([45]\d\d\b\W*)?(not found|forbidden|unauthorized|access denied|entry not found|too many requests)\s*\Z",
        "is a server's error message that was saved in place of the model. Check the link, and download it again.",
    ),
    (rb'\{"payload":', WEB_PAGE),
    (rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ\0|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]", ARCHIVE),
    (
        rb"\x80[\x02-\x05][\x95c}\](]",
        "is a Python pickle with no PyTorch model in it (scikit-learn's, perhaps), so it was not opened. If it holds "
        "a model, export that to ONNX, and choose the .onnx file.",
    ),
    (rb"GGUF", _OTHER_FRAMEWORK.format("GGUF")),
    (rb"7767517\s", _OTHER_FRAMEWORK.format("ncnn")),
    (rb"<\?xml[^>]*>\s*<net\b", _OTHER_FRAMEWORK.format("OpenVINO")),
    (rb"\x93NUMPY", ARRAYS),
    (
        rb"[fvp]trt",
        "is a TensorRT engine already, and an engine cannot be converted again. Choose the model that it was built "
        "from, or open the export folder that holds it.",
    ),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*|BM.{4}\0{4}", PICTURE),
    (rb".{128}DICM", "is a DICOM image, which TRT Studio does not read. Save it as TIFF or PNG."),
    (rb"%PDF-", f"is a PDF document, not a model. {TAKEN}"),
    (rb"\0\x05\x16\x07", "is a macOS side file, not the model. Choose the file of the same name without the '._'."),
    (rb"\0{4096}", "holds only zeros where a model would start. The download did not finish: get the file again."),
)

# Searched for in a text file that is no kind of model.
BY_TEXT = _table(
    (rb'\A\s*\{\s*"(cells|nbformat)"|"nbformat"\s*:\s*\d', PYTHON),  # a notebook
    (rb'"peft_type"\s*:', ADAPTER),
    (
        rb'"modelTopology"',
        "is a TensorFlow.js model. Convert it with tensorflowjs_converter --output_format keras, and choose that file.",
    ),
    (
        rb'"(model_type|architectures?)"\s*:',
        "describes a Hugging Face or timm model, whose weights are not beside it. Put it in one folder with "
        "model.safetensors or pytorch_model.bin, under the name config.json.",
    ),
    (rb'\A\s*[\[{]\s*["{\[\]}]', f"is a JSON file, but not a Keras architecture. {TAKEN}"),
    (rb"(?m)^[ \t]*layers? *\{", _CAFFE),
    (
        rb"(?m)^[ \t]*(names|train|valid) *=[^\n]*\.(names|txt|list)\b",
        "is a Darknet .data file, which only lists other files. Choose the cfg, the weights and the names file.",
    ),
    (rb"(?m)^(import \w|from [\w.]+ import )", PYTHON),
    (rb"\A\s*<[?!\w]", WEB_PAGE),
)

# For a binary file whose content says nothing. Searched for in its name.
BY_NAME = _table(
    (rb"\.(index|meta)$", "is named like a part of a TensorFlow checkpoint, but is damaged. Get the files again."),
    (rb"\.(pt|pth|pt2)$", "is named like a PyTorch file, but is not one, or is damaged. Get the file again."),
    (rb"\.caffemodel$", _CAFFE),
    (rb"\.(mlmodel|mlpackage)$", _OTHER_FRAMEWORK.format("Core ML")),
    (rb"\.(pdmodel|pdiparams|pdparams)$", _OTHER_FRAMEWORK.format("PaddlePaddle")),
    (rb"\.onnx[._]data$", "holds only the weights of an ONNX model. Choose the .onnx file beside it."),
    (rb"^(keras_metadata|fingerprint)\.pb$", "is a side file of a SavedModel. Choose the saved_model.pb beside it."),
    (rb"\.(crdownload|part|partial|download)$", "is a download that has not finished. Wait for it, or start it again."),
)
