"""Taking a store from format 1 to format 2, which its first write does. No feature is read or computed.

A run of format 1 holds only digests of its data, and may lie anywhere. So the upgrade keeps every job's splits and
the label files as they are, and such a run finds its own among them when it is next opened.
"""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

import msgspec

from naopipe.annotations.errors import InputError
from naopipe.annotations.files import write_text
from naopipe.pipeline.store.entries import DamageError
from naopipe.pipeline.store.kinds import CURATION
from naopipe.pipeline.store.labels import all_curated_files, keep_label_set
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.root import FORMAT_VERSION, Store
from naopipe.pipeline.store.snapshots import Snapshot
from naopipe.pipeline.store.tables import save_table

_FILE = "format-1.json"


@dataclass(frozen=True)
class JobAtUpgrade:
    """A job as format 1 left it."""

    table: str
    """The digest of its sample table."""
    splits: dict[str, Snapshot]
    label_files: list[str]
    """The kept copies of the store's label files, relative to the store."""


def upgrade_store(store: Store) -> None:
    """Does nothing to a store of the present format. It can be killed and repeated, since the format is set last."""
    if store.format_version == FORMAT_VERSION:
        return
    with store.lock("upgrade"):
        if store.format_version == FORMAT_VERSION:
            return
        manifests = []
        for name in Manifest.names(store):
            with contextlib.suppress(DamageError):
                manifests.append(Manifest.load(store, name))
        for path in all_curated_files(store):
            _record_videos(path.with_suffix(".json"), manifests)
        kept = [keep_label_set(path).relative_to(store.path).as_posix() for path in all_curated_files(store)]
        for manifest in manifests:
            splits = {}
            for split in manifest.splits if CURATION not in manifest.products else ():
                with contextlib.suppress(InputError):  # it is unfinished, so no run can be scored on it
                    splits[split] = Snapshot.of(manifest, split)
            job = JobAtUpgrade(save_table(store, manifest.table), splits, kept)
            write_text(Manifest.folder(store, manifest.name) / _FILE, msgspec.json.encode(job))
        store.mark_upgraded()


def job_at_upgrade(store: Store, name: str) -> JobAtUpgrade | None:
    """None for a job that is younger than the upgrade, or whose store has had none."""
    path = Manifest.folder(store, name) / _FILE
    return msgspec.json.decode(path.read_bytes(), type=JobAtUpgrade) if path.is_file() else None


def _record_videos(twin: Path, manifests: list[Manifest]) -> None:
    """Format 1's label files do not say which video files they were made from. Their curation job's entries do."""
    with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError, StopIteration):
        document = json.loads(twin.read_bytes())
        job = next(each for each in manifests if each.description == document["info"]["models"])
        for video_id, video in document["info"]["video_metadata"].items():
            if entry := job.product(CURATION).sound_entry(video_id):
                video |= {"duration": entry.record.duration_seconds, "sha256": entry.record.sources["video"]["sha256"]}
        write_text(twin, json.dumps(document) + "\n")
