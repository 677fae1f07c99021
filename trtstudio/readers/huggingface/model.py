"""Opens a Hugging Face folder. All that can be refused without PyTorch is, before PyTorch is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.findings import Question
from trtstudio.core.formats import FileKind
from trtstudio.core.options import Options
from trtstudio.readers.base import Scanner
from trtstudio.readers.huggingface.folder import HubFolder
from trtstudio.readers.huggingface.kinds import ModelKind, kind_of_model
from trtstudio.readers.pytorch.loader import LoadedModel
from trtstudio.readers.pytorch.scan import PyTorchScan
from trtstudio.runtime.spec import SizeRange, TensorSpec


@dataclass(frozen=True)
class HubLoader:
    folder: HubFolder
    kind: ModelKind | None  # None for timm
    options: Options  # only those that change what is loaded

    def load(self) -> LoadedModel:
        from trtstudio.readers.huggingface import pretrained

        with pretrained.blaming(self.folder):
            if self.kind is None:
                return pretrained.adapter("timm_models:load")(self.folder, self.options)
            return pretrained.adapter(self.kind.adapter)(pretrained.load(self.folder, self.kind, self.options))


def open_model(files: Mapping[Path, FileKind]) -> Scanner:
    if len(files) > 1:
        raise UserError(f"{' and '.join(path.name for path in files)} are different models. Give one at a time.")
    folder = HubFolder(next(iter(files)).absolute())
    return lambda options: _scan(folder, options)


def _scan(folder: HubFolder, options: Options) -> PyTorchScan:
    files, config = folder.files(), folder.config
    if config.get("quantization_config"):
        raise UserError(
            f"{folder.title} was quantised for another library. Choose the model that it was made from: "
            "TRT Studio lowers the precision itself."
        )
    names = config.get("architectures")
    architecture = str(names[0]) if isinstance(names, list) and names else ""
    is_embedder = options.task == "embed" or (
        "Pooling" in str(folder.settings("modules.json")) and not architecture.endswith("Classification")
    )
    kind = None if folder.is_timm else kind_of_model(folder.title, architecture, is_embedder)
    if (runs_code := kind is not None and folder.names_code(files)) and not options.trust_code:
        text = (
            f"{folder.title} is defined by its author's own Python files, and opening it runs them. They could do "
            "anything that you can on this computer. Do you trust where it came from?"
        )
        raise OpenQuestion(Question("trust_code", folder.title, text, "--trust-code"))
    own = Options(trust_code=runs_code, task="embed" if is_embedder else None)
    return _HubScan(HubLoader(folder, kind, own), files, options, "huggingface")


class _HubScan(PyTorchScan):
    def _settled_inputs(self) -> tuple[TensorSpec, ...]:
        """A length that is given for a text's tokens holds for its mask too."""
        specs = super()._settled_inputs()
        if not (text := self.facts.text):
            return specs
        given = {item.name for item in self._options.inputs}
        shape = next((spec for spec in specs if spec.name in given), specs[0]).shape or ()
        longest = shape[-1].max if isinstance(shape[-1], SizeRange) else shape[-1] or 0
        if 0 < text.limit < longest:
            raise UserError(f"The model reads at most {text.limit:,} tokens. Give a length up to that.")
        return tuple(replace(spec, shape=shape) for spec in specs)
