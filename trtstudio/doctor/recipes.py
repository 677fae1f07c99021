"""What goes into each component that is kept apart from the app, for a computer's cards and driver."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from trtstudio.core import builds
from trtstudio.core.builds import Hardware
from trtstudio.doctor.libraries import needed_cuda

_TORCH = ("torch==2.14.1", "torchvision==0.29.1")
_WITH_TORCH = (
    "timm==1.0.32", "transformers==5.27.1", "onnx==1.24.0", "onnxscript==0.7.2", "safetensors==0.8.0",
    "sentencepiece==0.2.3", "numpy>=2", "psutil>=6", "einops==0.8.2", "pip",  # the last two, for her own model's file
)  # fmt: skip
_TORCH_INDEX = "https://download.pytorch.org/whl"
_TORCH_BUILDS = {12: "cu126", 13: "cu130"}
_FIRST_BLACKWELL = (10, 0)  # which the build for CUDA 12 has no kernels for
_ONNX_RUNTIMES = {12: "1.26.0", 13: "1.32.0"}


@dataclass(frozen=True)
class ComponentRecipe:
    requirements: tuple[str, ...]
    download_gb: float  # roughly, for the progress bar and the room that it asks for
    installed_gb: float
    index: str = ""  # beside the usual one
    caveat: str = ""  # what it lacks, where it stands in for a better one


class ApartComponent(NamedTuple):
    packages: tuple[str, ...]  # the names that its main package goes by
    modules: tuple[str, ...]  # it is whole if these load
    purpose: str
    recipes: Callable[[Hardware, int], tuple[ComponentRecipe, ...]]  # for a major version of CUDA; the best first
    within: str = ""  # the component whose Python loads it
    licence: str = ""


def _pytorch(hardware: Hardware, cuda: int) -> tuple[ComponentRecipe, ...]:
    """Always one release, so that a model reads alike everywhere. The usual index has CUDA 13 for Linux alone."""
    is_linux = hardware.system == "linux"
    usual = ComponentRecipe((*_TORCH, *_WITH_TORCH), *((3.0, 5.4) if is_linux else (0.3, 1.2)))
    has_kernels = cuda == 13 or max(hardware.capabilities, default=(0, 0)) < _FIRST_BLACKWELL
    if not (cuda == 12 if is_linux else hardware.driver) or not has_kernels:
        return (usual,)
    build = _TORCH_BUILDS[cuda]
    own = ComponentRecipe((*(f"{pin}+{build}" for pin in _TORCH), *_WITH_TORCH), 3.5, 6.5, f"{_TORCH_INDEX}/{build}")
    caveat = "Its build for this GPU could not be had, so it runs on the CPU. Engines are not affected."
    return own, replace(usual, caveat=caveat)


def _ultralytics(*_: object) -> tuple[ComponentRecipe, ...]:
    """The headless one, since a server has no libGL."""
    return (ComponentRecipe(("ultralytics-opencv-headless==8.4.190",), 0.15, 0.45),)


def _onnx_runtime(_: Hardware, cuda: int) -> tuple[ComponentRecipe, ...]:
    return (
        ComponentRecipe((f"onnxruntime-gpu[cuda,cudnn]=={_ONNX_RUNTIMES[cuda]}", "onnx==1.24.0", "numpy>=2"), 1.6, 2.4),
    )


APART = {
    "pytorch": ApartComponent(
        ("torch",),
        (
            "torch",
            "torchvision",
            "timm",
            "transformers",
            "onnx",
            "onnxscript",
            "safetensors",
            "sentencepiece",
            "psutil",
        ),
        "It reads PyTorch, Hugging Face and timm models.",
        _pytorch,
    ),
    "ultralytics": ApartComponent(
        ("ultralytics-opencv-headless", "ultralytics"),
        ("ultralytics",),
        "It reads Ultralytics' .pt files, and is under the AGPL-3.0 licence.",
        _ultralytics,
        within="pytorch",
        licence="Ultralytics is under the AGPL-3.0 licence, which its makers also apply to models trained with it.",
    ),
    "onnxruntime-gpu": ApartComponent(
        ("onnxruntime-gpu", "onnxruntime"),
        ("onnxruntime", "onnx"),
        "It times the original model on the GPU, for a fair comparison with the engine.",
        _onnx_runtime,
    ),
}


def recipes_for(name: str, hardware: Hardware, packages: Mapping[str, str]) -> tuple[ComponentRecipe, ...]:
    """A cluster's login node shows no GPU. Its TensorRT was chosen for the nodes, so that one's CUDA counts."""
    cuda = builds.choose(hardware).cuda if hardware.driver or hardware.jetpack else 0
    return APART[name].recipes(hardware, cuda or needed_cuda(packages, "tensorrt-rtx"))
