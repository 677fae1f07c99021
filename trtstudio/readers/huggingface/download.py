"""Fetches a model by its name, with Hugging Face's own client and into its usual cache."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import re
import shutil
import time
import urllib.parse
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from trtstudio.core.errors import UserError
from trtstudio.core.events import Progress, emit, tell
from trtstudio.readers.base import require_weights_within_limit
from trtstudio.readers.huggingface.files import CONFIG, needed_files, settings_files, weight_files

_NAME = r"(?P<name>\w[\w.-]*(?:/(?!(?:tree|blob|resolve)/)\w[\w.-]*)?)"
_PAGE = re.compile(
    rf"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/{_NAME}"
    r"(?:/(?:tree|blob|resolve)/(?P<revision>[^/?#]+)(?:/(?P<file>[^?#]*))?|/[^?#]*)?(?:[?#].*)?",
    re.ASCII | re.IGNORECASE,
)
_NOT_MODELS = ("datasets", "spaces", "collections", "papers", "docs", "blog", "models")
_WHOLE_MODELS = (".onnx", ".pt", ".pth", ".pt2", ".keras", ".h5", ".tflite")
_PLAIN_ONNX = ("model.onnx", "onnx/model.onnx")  # beside them lie quantised copies
_EVERY = 0.1  # seconds from one report to the next


def download(name: str) -> Path:
    """The folder with the model's files. `name` may be the address of its page, or of one file there."""
    name, revision, file = _parsed(name)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub
    import huggingface_hub.constants
    import huggingface_hub.errors

    hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # it reads the variable only once
    emit(Progress(None, f"Looking for {name}"))
    try:
        with _in_plain_words(hub, name):
            return _fetch(hub, name, revision, file)
    except _Unreachable:
        if not (copy := _earlier_copy(hub, name, revision, file)):
            raise
        tell(f"Hugging Face cannot be reached, so the copy of {name} that was downloaded earlier is used.")
        return copy


def _earlier_copy(hub: Any, name: str, revision: str | None, file: str) -> Path | None:
    """The weights are fetched last, so a copy that has them is whole."""
    for own in [file] if file.endswith(_WHOLE_MODELS) else [CONFIG, *_PLAIN_ONNX]:
        if isinstance(found := hub.try_to_load_from_cache(name, own, revision=revision), str):
            if own != CONFIG:
                return Path(found)
            if weight_files([it.name for it in Path(found).parent.iterdir()]):
                return Path(found).parent
    return None


class _Unreachable(UserError):
    pass


def _parsed(text: str) -> tuple[str, str | None, str]:
    text = text.strip().strip("\"'<>")
    if page := _PAGE.fullmatch(text):
        if page["name"].split("/")[0] in _NOT_MODELS:
            raise UserError(f"{text} is not a model's page. Open the model's own page, and copy that address.")
        revision, file = (urllib.parse.unquote(page[part] or "") for part in ("revision", "file"))
        return page["name"], revision or None, file
    if plain := re.fullmatch(rf"(?:hf[-_]hub:)?{_NAME}/?", text, re.ASCII):
        return plain["name"], None, ""
    raise UserError(
        f"'{text[:100]}' is not the name of a model on Hugging Face. "
        "Give one such as microsoft/resnet-50, or the address of its page."
    )


def _fetch(hub: Any, name: str, revision: str | None, file: str) -> Path:
    api = hub.HfApi()
    api.model_info(name)  # it fails at once where there is no network, which the listing tries for half a minute
    entries = api.list_repo_tree(name, revision=revision, recursive=True)
    sizes = {entry.path: entry.size or 0 for entry in entries if hasattr(entry, "size")}

    def fetch(own: str, bar: type | None = None) -> Path:
        return Path(api.hf_hub_download(name, own, revision=revision, tqdm_class=bar or _progress_bar(name, 0, 0)))

    weights = weight_files(sizes) if CONFIG in sizes else []
    if is_folder := bool(weights) and not file.endswith(_WHOLE_MODELS):
        wanted = needed_files(sizes, with_code=_names_code(fetch(CONFIG)))
    else:
        file = _whole_model(name, sizes, file)
        weights = [*(own for own in sizes if re.fullmatch(rf"{re.escape(file)}[._]data(_\d+)?", own)), file]
        wanted = settings_files(sizes) * file.endswith(".onnx") + weights
    require_weights_within_limit(name, sum(sizes[own] for own in weights), "Choose a smaller model.")
    missing = [own for own in wanted if not isinstance(hub.try_to_load_from_cache(name, own, revision=revision), str)]
    total, done = sum(sizes[own] for own in missing), 0
    _require_room(name, Path(hub.constants.HF_HUB_CACHE), total)
    for own in wanted:
        path = fetch(own, _progress_bar(name, done, total))
        done += sizes[own] * (own in missing)
    emit(Progress(1.0, f"Downloaded {name}"))
    return path.parents[len(PurePosixPath(own).parts) - 1] if is_folder else path


def _names_code(config: Path) -> bool:
    with contextlib.suppress(ValueError, TypeError):  # the reader says what is wrong with it
        return "auto_map" in json.loads(config.read_bytes())
    return False


def _whole_model(name: str, files: Collection[str], chosen: str) -> str:
    found = [file for file in files if file.endswith(_WHOLE_MODELS)]
    if chosen in found:
        return chosen
    if chosen.endswith(_WHOLE_MODELS):
        raise UserError(f"{name} has no file {chosen}. Open the file on its page, under Files, and give that address.")
    if len(plain := [file for file in _PLAIN_ONNX if file in found][:1] or found) == 1:
        return plain[0]
    if not found:
        raise UserError(
            f"{name} holds no model that TRT Studio reads. Choose one with a config.json and its weights, "
            "or with an ONNX, PyTorch, Keras or TensorFlow Lite file."
        )
    raise UserError(
        f"{name} holds the models {', '.join(found[:6])}{', ...' * bool(found[6:])}. "
        "Open the one that you want on its page, under Files, and give that address."
    )


def _require_room(name: str, cache: Path, size: int) -> None:
    disk = next(folder for folder in (cache, *cache.absolute().parents) if folder.exists())
    if size > (free := shutil.disk_usage(disk).free):
        raise UserError(
            f"{name} needs {size / 1e6:,.0f} MB, and the disk of {cache} has {free / 1e6:,.0f} MB free. "
            "Make room there, and try again."
        )


def _progress_bar(name: str, before: int, total: int) -> type:
    from tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *args: Any, **settings: Any) -> None:
            self._reported = 0.0
            super().__init__(*args, **settings | {"file": io.StringIO(), "disable": False})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if total and time.monotonic() - self._reported > _EVERY:
                self._reported, done = time.monotonic(), min(before + self.n, total)
                emit(Progress(done / total, f"Downloading {name}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB"))

    return Bar


@contextlib.contextmanager
def _in_plain_words(hub: Any, name: str) -> Iterator[None]:
    errors = hub.errors
    try:
        yield
    except UserError:
        raise
    except errors.GatedRepoError as error:
        raise UserError(
            f"{name} is given out only to those who accept its terms. Accept them on its page at Hugging Face, "
            "then download its files there and drop their folder, or sign in with: hf auth login"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UserError(f"{name} has no such version as that address names. Give its name alone.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"Hugging Face has no public model called {name}. Check the name, with its owner, as in "
            "microsoft/resnet-50. For a private model, sign in first with: hf auth login"
        ) from error
    except Exception as error:  # those of the client, of its HTTP library and of its Rust part share no base
        code, words = getattr(error, "errno", None), " ".join(str(error).split())[:200]
        status = getattr(getattr(error, "response", None), "status_code", None)
        cache = hub.constants.HF_HUB_CACHE
        if code in (errno.ENOSPC, errno.EDQUOT) or "no space left" in words.lower():
            raise UserError(f"The disk of {cache} is full. Make room there, and try again.") from error
        if code in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
            raise UserError(f"{cache} cannot be written to. Name another folder in HF_HOME, and try again.") from error
        if status in (401, 403, 404):
            raise UserError(
                f"Hugging Face does not give out {name} to this computer (error {status}). "
                "Check the name, or download its files from its page and drop their folder."
            ) from error
        raise _Unreachable(
            f"{name} could not be downloaded, since Hugging Face cannot be reached. Check the network and try again, "
            f"or download its files on another computer and drop their folder. The cause is: {words}"
        ) from error
