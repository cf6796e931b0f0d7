"""Models on the Hugging Face hub: completing them in its cache, and checking that a folder has the files it needs."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from naopipe.annotations.errors import InputError
from naopipe.pipeline.runtime.progress import console
from naopipe.pipeline.weights.downloads import DownloadError, NotDownloadedError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

MODEL_FILES = ["*.json", "*.txt", "*.safetensors"]
"""The files that are downloaded, and that a model's digest covers."""

Requirement = Sequence[Sequence[str]]
"""Alternative sets of files, one of which must be complete. An error names the first."""
TOKENIZER: Requirement = (["tokenizer.json"], ["vocab.json", "merges.txt"])
PREPROCESSOR: Requirement = (
    ["preprocessor_config.json"],
    ["processor_config.json"],
    ["video_preprocessor_config.json"],
)
_SHARD_INDEX = "model.safetensors.index.json"


def local_folder(name: str) -> Path | None:
    """Returns the absolute path if what follows `hf:` is a folder, and None if it is a model id."""
    folder = Path(name).expanduser()
    has_model = (folder / "config.json").is_file() or any(folder.glob("*.safetensors"))
    return folder.resolve() if has_model or name.startswith(("/", ".", "~")) else None


def find_model(name: str, download: bool) -> Path:
    """Returns the folder with a model's configuration and weights. `name` is a model id or a folder."""
    if not (folder := local_folder(name)):
        folder = _complete_snapshot(name, download)
    elif not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check the path after hf:.")
    require_files(folder, *_weight_files(folder))
    return folder


def require_files(folder: Path, *requirements: Requirement) -> None:
    """Raises an `InputError` that names the first file that the model in `folder` lacks."""
    if missing := _first_missing(folder, requirements):
        raise InputError(
            f"{folder} has no {missing}. Add the model's own file, which `save_pretrained` of the model, its processor "
            "or its tokenizer writes, or choose a model that has it."
        )


def read_json(path: Path) -> dict[str, Any]:
    """Returns one of a model's configuration files, or an empty dictionary if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}. Download the model again.") from None


def _complete_snapshot(model_id: str, download: bool) -> Path:
    """Returns the model's folder in the hub's cache, after fetching what it lacks at the cached revision.

    `from_pretrained` caches only the files that it reads. A snapshot is known to be complete only if the cache also
    holds the repository's list of files, which `snapshot_download` leaves there.
    """
    from huggingface_hub import errors, snapshot_download

    folder, cause = _cached_snapshot(model_id), "the hub cannot be reached"
    listed = _listed_files(model_id)
    if download and (not folder or not listed or _first_missing(folder, listed)):
        console.print(f"{'Completing' if folder else 'Downloading'} {model_id}")
        try:  # without a network, this returns whatever is cached
            revision = folder.name if folder else None
            folder = Path(snapshot_download(model_id, revision=revision, allow_patterns=MODEL_FILES))
        except errors.RepositoryNotFoundError:  # which GatedRepoError is too
            raise DownloadError(
                f"{model_id} is gated, private or not on the Hugging Face hub. Check the name, log in with "
                "`hf auth login`, and accept the model's terms on its page."
            ) from None
        except Exception as error:  # the hub's errors share no base class with its HTTP client's
            cause = str(error).strip().partition("\n")[0].rstrip(".")

    missing = _first_missing(folder, _listed_files(model_id) or _usual_files(folder)) if folder else None
    if folder and not missing:
        return folder
    if not download:
        raise NotDownloadedError(f"{model_id} is not downloaded yet.")
    wanted = f"{missing} of {model_id}" if missing else model_id
    raise DownloadError(
        f"{wanted} cannot be downloaded from the Hugging Face hub: {cause}. "
        "Check the name and the connection, or give a complete folder as hf:FOLDER."
    )


def _cached_snapshot(model_id: str) -> Path | None:
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(model_id, allow_patterns=MODEL_FILES, local_files_only=True))
    except errors.IncompleteSnapshotError as error:
        return Path(error.snapshot_path)
    except (OSError, ValueError):
        return None


def _listed_files(model_id: str) -> list[Requirement]:
    """Returns the model's files by the repository's cached list, or nothing if the cache has no such list."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        paths = [Path(file.path) for file in get_cached_repo_tree(model_id)]
    except (errors.CachedRepoTreeNotFoundError, ValueError):
        return []
    return [[[path.name]] for path in paths if len(path.parts) == 1 and f"*{path.suffix}" in MODEL_FILES]


def _weight_files(folder: Path) -> list[Requirement]:
    shards = sorted(set(read_json(folder / _SHARD_INDEX).get("weight_map", {}).values()))
    unsharded = [[path.name] for path in folder.glob("*.safetensors") if "-of-" not in path.name]
    usual = _SHARD_INDEX if any(folder.glob("*-of-*.safetensors")) else "model.safetensors"
    return [[["config.json"]], [shards, ["model.safetensors"]] if shards else [[usual], *unsharded]]


def _usual_files(folder: Path) -> list[Requirement]:
    """Returns the files that models of this kind are published with. timm keeps its preprocessing in config.json."""
    config = read_json(folder / "config.json")
    has_processor = "model_type" in config and "architecture" not in config
    return _weight_files(folder) + [TOKENIZER] * ("text_config" in config) + [PREPROCESSOR] * has_processor


def _first_missing(folder: Path, requirements: Sequence[Requirement]) -> str | None:
    for alternatives in requirements:
        absent = [[name for name in names if not (folder / name).is_file()] for names in alternatives]
        if all(absent):
            return absent[0][0]
    return None
