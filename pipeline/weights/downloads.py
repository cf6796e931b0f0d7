"""Downloads that are cached, show progress and continue after an interruption."""

import os
import re
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit, urlunsplit
from urllib.request import Request, urlopen

from filelock import FileLock
from rich.progress import DownloadColumn, TransferSpeedColumn

from naopipe.annotations.digests import file_digest, value_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.files import flush_to_disk
from naopipe.pipeline.runtime.progress import console, progress_bar

_ATTEMPTS = 3
_TIMEOUT_SECONDS = 30


class NotDownloadedError(InputError):
    """The weights would have to be downloaded, and the caller ruled that out."""


class DownloadError(InputError):
    """The weights cannot be fetched."""


def without_credentials(url: str) -> str:
    """Returns the URL without its user, password and query, any of which can hold a secret."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def cached_path(url: str) -> Path:
    """Returns where the URL's file is, or will be once it is downloaded."""
    folder = Path(os.environ.get("NAOPIPE_CACHE") or Path.home() / ".cache" / "naopipe")
    return folder / f"{value_digest(url)[:8]}-{Path(urlsplit(url).path).name}"


def download_checkpoint(url: str) -> Path:
    """Downloads a checkpoint and returns its path. It enters the cache only when it is whole and can be opened."""
    path, shown = cached_path(url), without_credentials(url)
    partial = path.with_name(f"partial-{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.is_file():
            console.print(f"Downloading {shown}")
            _fetch_with_retries(url, partial, path)
            try:
                _check(url, partial)
            except InputError as error:
                partial.unlink()
                raise DownloadError(f"{shown} did not deliver the checkpoint, and nothing was kept. {error}") from None
            flush_to_disk(partial)
            partial.replace(path)
    return path


def _fetch_with_retries(url: str, partial: Path, path: Path) -> None:
    for _ in range(_ATTEMPTS):
        try:
            return _fetch(url, partial)
        except (OSError, HTTPException) as error:
            cause = error
            if isinstance(error, HTTPError) and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                partial.unlink()
    raise DownloadError(
        f"{without_credentials(url)} cannot be downloaded: {cause}. Run again to continue, or put the file at {path}."
    )


def _fetch(url: str, partial: Path) -> None:
    version_file = partial.with_name(f"{partial.name}.version")
    version = version_file.read_text() if partial.is_file() and version_file.is_file() else ""
    # With If-Range, a file that changed meanwhile comes whole and is not joined to the old start.
    headers = {"Range": f"bytes={partial.stat().st_size}-", "If-Range": version} if version else {}
    with urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS) as response:
        continued = response.status == HTTPStatus.PARTIAL_CONTENT
        with partial.open("ab" if continued else "wb") as file:
            if not continued:
                version_file.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "")
            total = None if response.length is None else file.tell() + response.length
            with progress_bar(DownloadColumn(), TransferSpeedColumn()) as progress:
                bar = progress.add_task(Path(urlsplit(url).path).name, total=total, completed=file.tell())
                while block := response.read1(1 << 20):
                    progress.advance(bar, file.write(block))
            if total is not None and file.tell() < total:
                raise ConnectionError(f"the connection ended after {file.tell()} of {total} bytes")
    version_file.unlink()


def _check(url: str, path: Path) -> None:
    from naopipe.pipeline.weights.checkpoints import load_tensors

    # PyTorch's files end their names with the start of their SHA-256.
    promised = re.search(r"-([0-9a-f]{8})\.pth$", url)
    if promised and not file_digest(path).startswith(promised[1]):
        raise InputError(f"Its SHA-256 does not start with {promised[1]}.")
    load_tensors(path)


def hide_credentials(text: str) -> str:
    """Returns the text with every URL in it without credentials, since stores and runs are shared."""
    return re.sub(r"https?://[^\s,]+", lambda url: without_credentials(url[0]), text)
