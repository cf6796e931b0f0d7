"""Importing other programs' features: rows with times, stored as sliding windows are."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.progress import MofNCompleteColumn

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import SampleTable
from naopipe.pipeline.runtime.progress import progress_bar
from naopipe.pipeline.store.entries import GROUP_FILE
from naopipe.pipeline.store.kinds import WINDOWS
from naopipe.pipeline.store.ledger import Ledger
from naopipe.pipeline.store.manifests import Manifest, observable_cutoffs
from naopipe.pipeline.store.records import Record, Source, SourceRecord
from naopipe.pipeline.store.root import Product, Store
from naopipe.pipeline.store.summary import Summary, summarise

BLOCK_BYTES = 32 * 2**20
"""How much of a video is held at once."""
_AFTER_END_SECONDS = 6.0  # an action whose whole window lies past the last row has nothing to observe


@dataclass(frozen=True)
class VideoRows:
    seconds: NDArray[np.float64]
    """Of each row's last frame, ascending."""
    blocks: Iterable[NDArray[Any]]
    """The rows, a few at a time."""


@dataclass(frozen=True)
class RowSource:
    format: str
    file: Path
    videos: Mapping[str, Callable[[], VideoRows]]
    clock: Any = None
    """Whatever else decides the rows' times."""


def import_rows(
    source: RowSource, store: Store, name: str, table: SampleTable, splits: list[str], gap_seconds: float
) -> Summary:
    """Safe to kill and repeat. A video that cannot be read fails alone."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(f"The name {name!r} is not of up to 64 letters, digits, '_', '.' and '-'. Give a --name.")
    cutoffs = observable_cutoffs(table, splits, gap_seconds)
    official = {video_id.lower(): video_id for video_id in cutoffs}
    videos = {official.get(key.lower(), key): read for key, read in source.videos.items()}
    if not videos or (cutoffs and videos.keys().isdisjoint(cutoffs)):
        wanted = f" of the annotations, such as {min(cutoffs)}" if cutoffs else ""
        raise InputError(f"{source.file} has no video{wanted}. Check the path and --dataset.")
    for video_id in videos:
        require_plain_name(source.file, video_id)

    recipe = {"format": source.format, "name": name, "clock": source.clock, "dataset": table.dataset}
    product = Product.of(store, WINDOWS, recipe)
    job = f"import-{name}-{value_digest([product.name, gap_seconds])[:6]}"
    earlier = {
        video_id
        for video_id in cutoffs.keys() - videos.keys()
        if (entry := product.sound_entry(video_id)) and entry.record.covers(cutoffs[video_id])
    }
    manifest = Manifest(
        store,
        job,
        f"{name}, imported from {source.file}" + (f" for {table.dataset}, gap {gap_seconds:g} s" if cutoffs else ""),
        {WINDOWS: product.name},
        table,
        splits,
        gap_seconds,
        sorted(cutoffs.keys() - videos.keys() - earlier),
        sorted(videos.keys() - cutoffs.keys()),
    )
    store.create()
    product.create(recipe)
    manifest.save()
    file, computed = Source.at(source.file), []
    # The size and the dates stand for the content: hashing would read a hundred gigabytes twice.
    origin = SourceRecord(name=source.file.name, bytes=file.bytes, stamp=file.stamp, sha256="")
    with progress_bar(MofNCompleteColumn()) as progress:
        for video_id in progress.track(sorted(videos), description="import"):
            asked = cutoffs.get(video_id, {})
            with writing(product, video_id):
                entry = product.sound_entry(video_id)
                if not (entry and entry.record.sources == {"rows": origin} and entry.record.covers(asked)):
                    manifest.mark_unfinished(video_id)
                    try:
                        _store_video(product, video_id, videos[video_id](), origin, asked)
                    except InputError as error:
                        manifest.mark_unfinished(video_id, f"{source.file}, {video_id}: {error}")
                        continue
                    computed.append(video_id)
                manifest.mark_finished(video_id)
    return summarise(manifest, splits, computed=computed)


@contextlib.contextmanager
def writing(product: Product, video_id: str) -> Iterator[None]:
    """Be the entry's one writer."""
    kind = product.path.parent.name
    with Ledger(product.store, {kind: product}, {}, lambda *_: {}, lambda *_: "").holding(video_id):
        yield


def require_plain_name(file: Path, name: str) -> None:
    """A name from a file becomes a folder's, and must not lead anywhere else."""
    if not re.fullmatch(r"[^./\\\0][^/\\\0]{0,199}", name) or name == GROUP_FILE:
        raise InputError(f"{file} has the name {name[:80]!r}, which cannot be a folder's. Rename it.")


def _store_video(
    product: Product, video_id: str, rows: VideoRows, origin: SourceRecord, asked: dict[str, float]
) -> None:
    seconds = rows.seconds
    if not len(seconds) or not np.isfinite(seconds).all() or (np.diff(seconds) < 0).any():
        raise InputError("it has no rows, or their times do not ascend. Correct or remove it.")
    with product.writer(video_id, len(seconds)) as writer:
        writer.append({"frame_seconds": seconds[:, None]})
        for block in rows.blocks:
            if not np.isfinite(block).all():
                raise InputError("it has values that are not finite. Correct or remove it.")
            writer.append({"pooled": block.astype(block.dtype.newbyteorder("="), copy=False)})
        covered = [sample_id for sample_id, cutoff in asked.items() if cutoff <= seconds[-1] + _AFTER_END_SECONDS]
        writer.publish(Record({"rows": origin}, covered, asked, 0, 0, 0, float(seconds[-1]), {}))
