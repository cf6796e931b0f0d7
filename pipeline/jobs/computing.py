"""One video's pass: index it, check it against its annotations, run the stage's feeds, and publish the rows."""

import contextlib
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from naopipe.annotations.errors import InputError, VideoError
from naopipe.annotations.labels import same_proportions
from naopipe.annotations.samples import SampleTable
from naopipe.pipeline.detectors.base import VideoFacts
from naopipe.pipeline.inference.engine import Engine
from naopipe.pipeline.jobs.plan import Plan
from naopipe.pipeline.jobs.stage import Rows, Work
from naopipe.pipeline.runtime.stopwatch import Stopwatch
from naopipe.pipeline.store.publishing import VideoWriter
from naopipe.pipeline.store.records import READER_REVISION, Record, Requirement
from naopipe.pipeline.video.errors import DamagedPictureError
from naopipe.pipeline.video.index import VideoIndex, read_index
from naopipe.pipeline.video.prefetching import Prefetcher

_LENGTH_SLACK_SECONDS = 1.0
_LENGTH_SLACK_SHARE = 0.01


def compute_video(
    plan: Plan,
    engine: Engine,
    video_id: str,
    stale: Mapping[str, Requirement],
    writer: VideoWriter,
    successor: Path | None = None,
) -> None:
    """Makes the `stale` kinds of entry. `successor` is indexed meanwhile, so that the models never wait for that."""
    # Hashing a video takes as long as a good part of the pass, so it runs alongside.
    hashing = Prefetcher.of(
        lambda: {kind: {role: each.record() for role, each in stale[kind].sources.items()} for kind in stale}
    )
    stopwatch, table = Stopwatch(), plan.manifest.table
    with stopwatch.timing("indexing"):
        index = _read_index(plan, plan.inputs.videos[video_id])
    if successor:
        threading.Thread(target=_index_quietly, args=(plan, successor), daemon=True).start()
    cutoffs = plan.manifest.cutoff_seconds(video_id)
    samples = [sample for sample in plan.manifest.samples[video_id] if index.covers(cutoffs[sample.id])]
    _check_length(table, video_id, index, loses_samples=len(samples) < len(cutoffs))
    _check_shape(table, video_id, index)
    length = (index.duration_seconds, len(index.frame_seconds))
    facts = VideoFacts(video_id, *length, table.clip_origins.get(video_id), table.video_sizes.get(video_id))

    def fill(rows: Rows) -> dict[str, Any]:
        work = Work(video_id, index, facts, rows, writer.stage(dict.fromkeys(stale, len(rows))))
        feeds, made_with = plan.stage.feeds(work) if len(rows) else ([], {})
        if feeds:
            engine.feed(index, feeds, stopwatch)
        return made_with

    decoding, wanted = engine.describe(index), plan.stage.choose_rows(samples, index)
    rows = wanted.without(index.known_damaged)
    while True:
        try:
            made_with = fill(rows)
            break
        except DamagedPictureError:  # some damage shows only in decoding
            if not len(damaged := engine.find_damaged(index, rows.frame_indices)):
                raise
            rows = rows.without(damaged)

    sources, now = hashing.take(None), plan.requirements(video_id)
    if any(now[kind] != stale[kind] for kind in stale):
        raise VideoError(f"{index.path} changed while it was read. Run again when it is complete.")
    sample_ids = [sample.id for sample in rows.samples]
    record = Record(
        sources={},
        sample_ids=sample_ids,
        cutoff_seconds=cutoffs,
        height=index.size[0],
        width=index.size[1],
        frame_count=facts.frame_count,
        duration_seconds=facts.duration_seconds,
        made_with=decoding | made_with | {"stage_seconds": stopwatch.read()},
        damaged_samples=sorted({sample.id for sample in wanted.samples}.difference(sample_ids)),
        damaged_rows=len(wanted) - len(rows),
        reader=READER_REVISION,
    )
    writer.publish(
        {
            kind: replace(record, sources=sources[kind], labels=required.labels, image_rate=required.image_rate)
            for kind, required in stale.items()
        }
    )


def _read_index(plan: Plan, path: Path) -> VideoIndex:
    rate = plan.inputs.clip.image_rate
    return read_index(path, apart=True, deadline_seconds=plan.compute.deadline_seconds, frame_rate=rate)


def _index_quietly(plan: Plan, path: Path) -> None:
    with contextlib.suppress(InputError, OSError):  # its own turn reports it
        _read_index(plan, path)


def _check_length(table: SampleTable, video_id: str, index: VideoIndex, *, loses_samples: bool) -> None:
    """Fails a video that is shorter than its data set lists, which means a cut download."""
    if not (listed_seconds := table.video_seconds.get(video_id)):
        return
    slack_seconds = max(_LENGTH_SLACK_SECONDS, 0 if loses_samples else _LENGTH_SLACK_SHARE * listed_seconds)
    if index.duration_seconds < listed_seconds - slack_seconds:
        raise VideoError(
            f"{index.path} lasts {index.duration_seconds:.1f} s, not the listed {listed_seconds:.1f} s. "
            "Download it again, or correct its row in the video_info file if you have cut it yourself."
        )


def _check_shape(table: SampleTable, video_id: str, index: VideoIndex) -> None:
    """Fails a cropped or turned copy of an annotated video. A downscaled one will do, since boxes scale."""
    (height, width), (full_height, full_width) = index.size, table.video_sizes.get(video_id, index.size)
    if not any(same_proportions(size, (full_height, full_width)) for size in (index.size, index.display_size)):
        raise VideoError(
            f"{index.path} is {width}x{height}, and was annotated at {full_width}x{full_height}. "
            "Use a copy of the same proportions."
        )
