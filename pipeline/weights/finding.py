"""Finding weights: a local path, a URL, or `hf:MODEL_ID` on the Hugging Face hub. Needs no torch."""

import tomllib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from naopipe.annotations.digests import file_digest, value_digest
from naopipe.annotations.errors import InputError
from naopipe.pipeline.weights import hub
from naopipe.pipeline.weights.downloads import (
    DownloadError,
    NotDownloadedError,
    cached_path,
    download_checkpoint,
    without_credentials,
)

__all__ = ["HUB", "URL", "NotDownloadedError", "Weights", "absolute", "find_weights", "portable_weights"]
HUB, URL = "hf:", ("https://", "http://")


@dataclass(frozen=True)
class Weights:
    """Weights that are on this machine."""

    path: Path
    """A checkpoint, or a hub model's folder."""
    digest: str
    """The digest of the content, so that moving the weights keeps a cache and changing them does not."""


def find_weights(source: str, *, download: bool = True) -> Weights:
    """Finds weights on this machine, and downloads what is missing. Complete weights need no network.

    Args:
        source: A file, a URL, `hf:MODEL_ID` or `hf:FOLDER`.
        download: If False, weights that would have to be downloaded raise `NotDownloadedError`.
    """
    try:
        if source.startswith(HUB):
            folder = hub.find_model(source.removeprefix(HUB), download)
            files = {path.name: file_digest(path) for pattern in hub.MODEL_FILES for path in folder.glob(pattern)}
            return Weights(folder, value_digest(files))
        path = cached_path(source) if source.startswith(URL) else absolute(source)
        if not path.is_file():
            if not source.startswith(URL):
                raise InputError(f"The weights {path} are not a file. Check the path.")
            if not download:
                raise NotDownloadedError(f"{without_credentials(source)} is not downloaded yet.")
            download_checkpoint(source)
        return Weights(path, file_digest(path))
    except DownloadError as error:
        if _is_in_preset(source, "default") and not _is_in_preset(source, "small"):
            raise DownloadError(f"{error} Or use --preset small, which needs other weights.") from None
        raise


def portable_weights(source: str) -> str:
    """Returns `source` as a record should hold it: a local path made absolute, or a URL without credentials."""
    if source.startswith(HUB):
        return f"{HUB}{folder}" if (folder := hub.local_folder(source.removeprefix(HUB))) else source
    return without_credentials(source) if source.startswith(URL) else str(absolute(source))


def absolute(name: str) -> Path:
    """Returns the absolute path. A link to a file keeps its own name, because the suffix tells the file's format."""
    path = Path(name).expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _is_in_preset(source: str, preset: str) -> bool:
    sections = tomllib.loads((resources.files("naopipe.pipeline.config") / "presets" / f"{preset}.toml").read_text())
    return any(str(value).partition("@")[0].endswith(source) for each in sections.values() for value in each.values())
