"""Finding weights: a local path, a URL, or `hf:MODEL_ID` on the Hugging Face hub. Needs no torch."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from naopipe.annotations.digests import file_digest, value_digest
from naopipe.annotations.errors import InputError
from naopipe.pipeline.runtime.progress import console
from naopipe.pipeline.weights.downloads import cached_path, download_checkpoint

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_MODEL_FILES = ["*.json", "*.txt", "*.safetensors"]


@dataclass(frozen=True)
class Weights:
    path: Path
    """A checkpoint, or a hub model's folder."""
    digest: str
    """Of the content, so that moving the weights keeps a cache and changing them does not."""


class NotDownloadedError(InputError):
    """The weights would have to be downloaded, and the caller ruled that out."""


def find_weights(source: str, *, download: bool = True) -> Weights:
    """Weights that are here already are used without asking the network."""
    if source.startswith("hf:"):
        folder = _find_hub_model(source.removeprefix("hf:"), download)
        files = {path.name: file_digest(path) for pattern in _MODEL_FILES for path in folder.glob(pattern)}
        return Weights(folder, value_digest(files))
    if source.startswith(("https://", "http://")):
        path = cached_path(source)
        if not path.is_file():
            _require(download, source)
            download_checkpoint(source)
    elif not (path := Path(source).expanduser()).is_file():
        raise InputError(f"The weights {path} are not a file. Check the path.")
    return Weights(path, file_digest(path))


def _find_hub_model(model_id: str, download: bool) -> Path:
    if _is_model(folder := Path(model_id).expanduser()):
        return folder
    from huggingface_hub import snapshot_download

    with contextlib.suppress(OSError, ValueError):
        folder = Path(snapshot_download(model_id, allow_patterns=_MODEL_FILES, local_files_only=True))
    if not _is_model(folder):
        _require(download, model_id)
        console.print(f"Downloading {model_id}")
        try:
            folder = Path(snapshot_download(model_id, allow_patterns=_MODEL_FILES))
        except Exception as error:  # the hub's errors share no base class with its HTTP client's
            raise InputError(
                f"{model_id} cannot be downloaded from the Hugging Face hub: {str(error).strip().splitlines()[0]} "
                "Check the name and the connection, give a folder as hf:FOLDER, or choose another --preset."
            ) from None
    if not _is_model(folder):
        raise InputError(f"{model_id} has no config.json with safetensors weights. Choose a model that does.")
    return folder


def _is_model(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))


def _require(download: bool, name: str) -> None:
    if not download:
        raise NotDownloadedError(f"{name} is not downloaded yet.")
