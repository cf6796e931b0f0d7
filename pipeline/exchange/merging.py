"""Whether an export can join what a store already has under the same names."""

from collections.abc import Mapping
from pathlib import Path

from naopipe.annotations.errors import InputError
from naopipe.pipeline.store.entries import Entry
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.records import Record

Records = Mapping[str, Mapping[str, Record]]
"""By video and kind of product."""


def has_rows(entry: Entry | None, record: Record) -> bool:
    """Whether the entry is of the same files as the record, and has its rows and perhaps more."""
    return bool(entry and entry.record.origin == record.origin and entry.record.covers(record.cutoff_seconds))


def require_fit(export: Path, job: Manifest, records: Records) -> None:
    """Refuses an export that would displace a namesake's rows, mix with them, or leave the `job` without some."""
    for kind in job.products:
        brought = {video_id: own[kind] for video_id, own in records.items()}
        stored = {video_id: entry for video_id in job.samples if (entry := job.product(kind).sound_entry(video_id))}
        if _are_other_rows(list(brought.values()), [entry.record for entry in stored.values()]):
            raise InputError(
                f"{export} and {job.store.path} each have a set {job.name}, imported from different files. "
                "Choose another --store, or import the original file with a --name."
            )
        for video_id in sorted(brought.keys() & job.samples.keys()):
            entry, record = stored.get(video_id), brought[video_id]
            if entry and not job.samples[video_id] and _marks(entry.record).isdisjoint(_marks(record)):
                raise InputError(
                    f"{export} and {job.store.path} each have a video {video_id}, made from different files. "
                    "Choose another --store, or extract both files into one."
                )
            if not (entry.record if entry and has_rows(entry, record) else record).covers(job.cutoff_seconds(video_id)):
                raise InputError(
                    f"{export} lacks actions of {video_id} that other splits in {job.store.path} have. "
                    "Choose another --store, or export from one that has all of these splits."
                )


def _are_other_rows(brought: list[Record], stored: list[Record]) -> bool:
    """Imported rows are known by a name that the user chose, or that their file had."""
    first, second = (
        {mark for each in own if "rows" in each.sources for mark in _marks(each)} for own in (brought, stored)
    )
    return bool(first and second and first.isdisjoint(second))


def _marks(record: Record) -> set[str]:
    """Records that share one of these are of the same file, or of two versions of it."""
    source = record.sources.get("video") or record.sources["rows"]
    return {source["sha256"] or f"{source['bytes']} {source['stamp'][0]}", source.get("path", "")} - {""}
