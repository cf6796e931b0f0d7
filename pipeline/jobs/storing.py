"""One video's way into the store: index it, check it against its annotations, compute its rows and publish them."""

import contextlib
import math
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from naopipe.annotations.errors import InputError, VideoError
from naopipe.annotations.samples import SampleTable
from naopipe.pipeline.jobs.request import Work
from naopipe.pipeline.runtime.stopwatch import Stopwatch
from naopipe.pipeline.store.records import Record
from naopipe.pipeline.video.index import VideoIndex, read_index
from naopipe.pipeline.video.prefetching import Prefetcher

if TYPE_CHECKING:
    from naopipe.pipeline.jobs.job import Job

_LENGTH_SLACK_SECONDS = 1.0
_LENGTH_SLACK_SHARE = 0.01


def store_video(job: "Job", video_id: str, kinds: list[str], successor: Path | None = None) -> None:
    """The caller holds the video's lock. `successor` is indexed meanwhile, so that the models never wait for that."""
    sources = {kind: job.ledger.sources(kind, video_id) for kind in kinds}
    # Hashing a video takes as long as a good part of the pass, so it runs alongside.
    hashing = Prefetcher.of(
        lambda: {kind: {role: each.record() for role, each in sources[kind].items()} for kind in kinds}
    )
    stopwatch, deadline_seconds = Stopwatch(), job.compute.deadline_seconds
    with stopwatch.timing("indexing"):
        index = read_index(job.videos[video_id], apart=True, deadline_seconds=deadline_seconds)
    if successor:
        threading.Thread(target=_index_quietly, args=(successor, deadline_seconds), daemon=True).start()
    asked = job.cutoff_seconds[video_id]
    rows = {sample_id: cutoff for sample_id, cutoff in asked.items() if index.covers(cutoff)}
    _check_length(job.table, video_id, index, loses_samples=len(rows) < len(asked))
    _check_shape(job.table, video_id, index)

    with contextlib.ExitStack() as stack:
        counts = {kind: job.row_count(kind, video_id, list(rows.values()), index) for kind in kinds}
        writers = {kind: stack.enter_context(job.products[kind].writer(video_id, counts[kind])) for kind in kinds}
        made_with = job.engine.describe(index)
        if filling := {kind: writer for kind, writer in writers.items() if counts[kind]}:
            made_with |= job.compute_rows(Work(video_id, index, list(rows), list(rows.values()), filling, stopwatch))
        made_with["stage_seconds"] = stopwatch.read()
        records = hashing.take(None)
        if sources != {kind: job.ledger.sources(kind, video_id) for kind in kinds}:
            raise VideoError(f"{index.path} changed while it was read. Run again when it is complete.")
        facts = (*index.size, len(index.frame_seconds), index.duration_seconds)
        for kind, writer in writers.items():
            writer.publish(
                Record(records[kind], list(rows), asked, *facts, made_with, job.labels_digest(kind, video_id))
            )


def _index_quietly(path: Path, deadline_seconds: float) -> None:
    with contextlib.suppress(InputError, OSError):  # its own turn reports it
        read_index(path, apart=True, deadline_seconds=deadline_seconds)


def _check_length(table: SampleTable, video_id: str, index: VideoIndex, *, loses_samples: bool) -> None:
    """Another length means a cut download, or another edit or frame rate, in which the timestamps are wrong."""
    if not (listed_seconds := table.video_seconds.get(video_id)):
        return
    excess_seconds = index.duration_seconds - listed_seconds
    is_cut = loses_samples and excess_seconds < -_LENGTH_SLACK_SECONDS
    if is_cut or abs(excess_seconds) > max(_LENGTH_SLACK_SECONDS, _LENGTH_SLACK_SHARE * listed_seconds):
        raise VideoError(
            f"{index.path} lasts {index.duration_seconds:.1f} s, not the listed {listed_seconds:.1f} s. "
            "Download it again, or correct its row in the video_info file if you have cut it yourself."
        )


def _check_shape(table: SampleTable, video_id: str, index: VideoIndex) -> None:
    """A downscaled copy will do, since boxes scale. A cropped or turned one will not."""
    (height, width), (full_height, full_width) = index.size, table.video_sizes.get(video_id, index.size)
    if not math.isclose(width / height, full_width / full_height, rel_tol=0.02):
        raise VideoError(
            f"{index.path} is {width}x{height}, and was annotated at {full_width}x{full_height}. "
            "Use a copy of the same proportions."
        )
