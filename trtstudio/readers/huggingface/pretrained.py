"""Loads a folder with transformers, in the PyTorch process, and holds the weights to the network."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.core.options import Options
from trtstudio.readers.hub_config import scoring_of
from trtstudio.readers.huggingface.folder import HubFolder
from trtstudio.readers.huggingface.kinds import EMBEDDER, ModelKind
from trtstudio.readers.pytorch.child.loading import words_of
from trtstudio.readers.pytorch.loader import LoadedModel
from trtstudio.runtime.spec import TaskKind
from trtstudio.runtime.wording import count

_FOR_TRAINING = re.compile(r"pooler|position_ids|^cls\.|lm_head|masked_spec|mask_token|num_batches_tracked")
_HAS_ENCODER = ("EncoderModel", "VisionEncoderDecoderModel")  # which AutoModel would load wrongly, or not at all


@dataclass(frozen=True)
class Pretrained:
    folder: HubFolder
    model: Any
    options: Options
    has_pooler: bool  # or else its weights are random, and it must not be used
    changes: tuple[Change, ...]

    @property
    def description(self) -> str:
        return f"{type(self.model).__name__} of transformers"

    @property
    def labels(self) -> tuple[str, ...]:
        names = self.model.config.id2label
        return tuple(str(names.get(index, index)) for index in range(len(names)))

    def companion(self, auto_class: str, home: Any) -> Any:
        """Its tokenizer or processor."""
        import transformers

        loader = getattr(transformers, auto_class)
        return loader.from_pretrained(home, local_files_only=True, trust_remote_code=self.options.trust_code)


class Adapter(torch.nn.Module):
    """A model between plain tensors. `call` is given the model, and then the inputs."""

    def __init__(self, model: Any, call: Callable[..., Any], *others: Any) -> None:
        super().__init__()
        self.model, self._call, self.others = model, call, torch.nn.ModuleList(others)
        self._is_timed = False

    def forward(self, *inputs: Any) -> Any:
        if inputs[0].is_cuda and not self._is_timed:  # plain attention exports best, and PyTorch's own runs quickest
            self._is_timed = True
            with contextlib.suppress(ValueError, AttributeError):
                self.model.set_attn_implementation("sdpa")
        return self._call(self.model, *inputs)


def adapter(name: str) -> Callable[..., LoadedModel]:
    module, _, function = name.partition(":")
    found: Callable[..., LoadedModel] = getattr(importlib.import_module(f".{module}", __package__), function)
    return found


@contextlib.contextmanager
def blaming(folder: HubFolder) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the libraries, and an author's code, may raise anything
        words = words_of(error)
        if "weights_only" in str(error) or "Weights only" in str(error):
            raise UserError(
                f"The weights of {folder.title} are damaged, or hold Python objects that could run code, so they were "
                "not opened. Download them again, as model.safetensors if there is one."
            ) from error
        if re.search(r"\w--\w+\.\w", str(folder.config.get("auto_map"))) and isinstance(error, OSError):
            raise UserError(
                f"{folder.title} is defined by Python files that lie with another model, and TRT Studio fetches no "
                "code. Ask its author for a folder that holds them, or for its ONNX export."
            ) from error
        if isinstance(error, ImportError):
            raise UserError(
                f"{folder.title} needs a library that PyTorch's environment lacks. It says: {words}."
            ) from error
        if type(error).__name__ == "SafetensorError" or "PytorchStreamReader" in words:
            raise UserError(f"The weights of {folder.title} are damaged or cut off. Download them again.") from error
        raise UserError(
            f"{folder.title} cannot be loaded. Check that its files are whole and belong together. It says: {words}."
        ) from error


def load(folder: HubFolder, kind: ModelKind, options: Options) -> Pretrained:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config, loader = folder.config, getattr(transformers, kind.auto_class)
    if not config.get("auto_map"):
        if config.get("model_type") not in transformers.CONFIG_MAPPING:
            raise UserError(
                f"{folder.title} is of the kind '{config.get('model_type')}', which transformers "
                f"{transformers.__version__} does not know. Export it to ONNX, and drop that file."
            )
        own: Any = getattr(transformers, (config.get("architectures") or [""])[0], None)
        is_model = isinstance(own, type) and issubclass(own, transformers.PreTrainedModel)
        loader = own if is_model and (kind != EMBEDDER or own.__name__.endswith(_HAS_ENCODER)) else loader
    elif kind.auto_class not in config["auto_map"] and kind.other_class in config["auto_map"]:
        loader = getattr(transformers, kind.other_class)
    variant = re.search(r"\.(fp16|bf16)", folder.weights[0])
    model, found = loader.from_pretrained(
        folder.path,
        local_files_only=True,
        trust_remote_code=options.trust_code,
        weights_only=True,
        use_safetensors=folder.weights[0].endswith(".safetensors"),
        variant=variant and variant[1],
        dtype=torch.float32,
        attn_implementation="eager",
        ignore_mismatched_sizes=True,  # they are refused below, by name
        output_loading_info=True,
    )
    missing = sorted(found["missing_keys"])
    unused = ["mask_token", "masked_spec_embed", *["pooler."] * (kind == EMBEDDER)]
    if kind == EMBEDDER and model.config.is_encoder_decoder:
        unused.append("decoder.")
    if lacking := [key for key in missing if not any(part in key for part in unused)]:
        raise UserError(
            f"{folder.title} lacks {count(len(lacking), 'weight')} that its config.json calls for, such as "
            f"'{lacking[0]}', so its answers would be random. Give the folder that was saved after training."
        )
    if misfits := sorted(key if isinstance(key, str) else key[0] for key in found["mismatched_keys"]):
        raise UserError(
            f"The weight '{misfits[0]}' of {folder.title} has another size than its config.json calls for, as when "
            "the classes differ. Give the config.json that was saved with these weights."
        )
    spare = sorted(key for key in found["unexpected_keys"] if not _FOR_TRAINING.search(key))
    text = f"The network in config.json has no place for {count(len(spare), 'weight')}, such as '{''.join(spare[:1])}'."
    changes = (Change(text, warning=True),) if spare and kind != EMBEDDER else ()
    return Pretrained(folder, model.eval(), options, not any("pooler." in key for key in missing), changes)


def scores_of(config: Any) -> tuple[str, TaskKind, Callable[[Any], Any]]:
    """The output's name, the task, and what makes scores of the logits, as the library's own pipeline does."""
    output, task, takes_sigmoid = scoring_of(config.to_dict(), config.num_labels)
    return output, task, torch.sigmoid if takes_sigmoid else lambda logits: logits
