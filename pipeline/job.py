"""What curation and extraction share: find what is left to do, then do it a video at a time.

Making a job only reads, and needs no torch. `begin`, `process` for each pending video, and `finish` are the
steps; `run` takes them in this process, and the flows hand them to Prefect.
"""

import contextlib
import functools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from rich.progress import MofNCompleteColumn

from naopipe.annotations.datasets import read_dataset
from naopipe.annotations.errors import InputError, VideoError
from naopipe.annotations.layout import VIDEO_SUFFIXES, find_files, find_videos
from naopipe.annotations.samples import SampleTable
from naopipe.pipeline.detectors.coco import coco_names
from naopipe.pipeline.detectors.specs import DetectorSource, find_detector
from naopipe.pipeline.digests import value_digest
from naopipe.pipeline.presets import Config
from naopipe.pipeline.progress import console, progress_bar
from naopipe.pipeline.settings import ClipSettings, ComputeSettings
from naopipe.pipeline.stopwatch import Stopwatch
from naopipe.pipeline.store.entries import DamageError, EntryWriter
from naopipe.pipeline.store.ledger import Ledger
from naopipe.pipeline.store.manifests import Manifest, observable_cutoffs
from naopipe.pipeline.store.records import Record
from naopipe.pipeline.store.root import Product, Store
from naopipe.pipeline.summary import Forecast, Summary, summarise
from naopipe.pipeline.weights import NotDownloadedError

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import VideoFacts
    from naopipe.pipeline.video.index import VideoIndex
    from naopipe.pipeline.videopass import Engine

_LENGTH_SLACK_SECONDS = 1.0


@dataclass(frozen=True)
class Request:
    videos: Path
    annotations: Path | None
    """None for videos without labels."""
    store: Path
    config: Config = field(default_factory=Config)
    splits: Sequence[str] = ()
    """By default every labelled split that is found."""
    dry_run: bool = False
    """Download nothing."""
    dataset: str = "ek100"
    labels: Sequence[Path] = ()
    """Label files in place of the curated ones, for the products that need the targets."""


@dataclass(frozen=True)
class Work:
    """One video's share of a job."""

    video_id: str
    index: "VideoIndex"
    sample_ids: list[str]
    cutoff_seconds: list[float]
    """Of each of those samples, ascending."""
    writers: Mapping[str, EntryWriter]
    """For the kinds of product that are out of date and have rows."""
    stopwatch: Stopwatch


def own_detector(spec: str | None, config: Config, checkpoint: str) -> str:
    if not spec:
        raise InputError(
            f"The {config.preset} preset runs your own detector. Add --detector faster-rcnn:WEIGHTS with {checkpoint}."
        )
    return spec


class Job(ABC):
    command: ClassVar[str]
    kinds: tuple[str, ...]
    """Of the products that it makes."""

    def __init__(self, request: Request) -> None:
        self.request, self.store = request, Store(request.store)
        self.clip, self.compute = request.config.read(ClipSettings), request.config.read(ComputeSettings)
        self.store.exists()
        self._prepared = False
        self.cutoff_seconds: dict[str, dict[str, float]]
        """By video and sample. A video without labels has none."""
        if request.annotations:
            self.table, self.splits = read_dataset(request.dataset, request.annotations, request.splits, self._at_hand)
            if self.table.has_objects:  # the annotated frame is the last observed one
                self.clip = self.clip.model_copy(update={"gap_seconds": 0.0})
            self.cutoff_seconds = observable_cutoffs(self.table, self.splits, self.clip.gap_seconds)
            self.videos = find_files(request.videos, self.cutoff_seconds, VIDEO_SUFFIXES)
        else:
            if request.splits:
                raise InputError("Splits are those of --annotations. Add it, or leave out --split.")
            self.table, self.splits, self.videos = SampleTable.empty(), [], find_videos(request.videos)
            self.cutoff_seconds = {video_id: {} for video_id in self.videos}
            if not self.videos:
                raise InputError(f"{request.videos} has no video ({', '.join(VIDEO_SUFFIXES)}). Check --videos.")

    @property
    @abstractmethod
    def recipes(self) -> dict[str, dict[str, Any]]:
        """By kind of product, everything that decides its values except the video and its samples."""

    @property
    @abstractmethod
    def models(self) -> str:
        """As the user named them."""

    @abstractmethod
    def row_bytes(self, kind: str) -> int:
        """What one sample takes on disk."""

    @abstractmethod
    def detection_files(self, kind: str, video_id: str) -> dict[str, Path]:
        """By role, the files beside the video that an entry is made from."""

    @abstractmethod
    def load_models(self, kind: str) -> None:
        """Raises `InputError` for weights that do not load completely."""

    @abstractmethod
    def compute_rows(self, work: Work) -> dict[str, Any]:
        """Write the rows, and return what the entries should record about the models."""

    def row_count(self, kind: str, video_id: str, cutoff_seconds: list[float], index: "VideoIndex | None") -> int:
        """For a video with these cut-offs. Without its index, an estimate."""
        return len(cutoff_seconds)

    def labels_digest(self, kind: str, video_id: str) -> str:
        """Of the labels that an entry depends on, if any. When it changes, the entry is made again."""
        return ""

    @cached_property
    def products(self) -> dict[str, Product]:
        return {kind: Product.of(self.store, kind, self._recipe(kind)) for kind in self.kinds}

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self.store, self.products, self.cutoff_seconds, self._input_files, self.labels_digest)

    @cached_property
    def pending(self) -> dict[str, list[str]]:
        """The kinds of product that each video still needs, the longest work first."""
        stale = {video_id: self._ledger.stale_kinds(video_id) for video_id in self.videos}
        order = sorted(filter(stale.get, stale), key=lambda video_id: (-self.expected_rows(video_id), video_id))
        return {video_id: stale[video_id] for video_id in order}

    @cached_property
    def missing(self) -> list[str]:
        """A video that is stored already need not be at hand."""
        return [video for video in self.cutoff_seconds if video not in self.videos and self._ledger.stale_kinds(video)]

    @cached_property
    def engine(self) -> "Engine":
        from naopipe.pipeline.videopass import Engine

        return Engine(self.compute, sum(map(self.expected_rows, self.pending)))

    def expected_rows(self, video_id: str, kind: str | None = None) -> int:
        return self.row_count(kind or self.kinds[0], video_id, list(self.cutoff_seconds[video_id].values()), None)

    def video_facts(self, work: Work) -> "VideoFacts":
        from naopipe.pipeline.detectors.base import VideoFacts

        origin, size = self.table.clip_origins.get(work.video_id), self.table.video_sizes.get(work.video_id)
        return VideoFacts(work.video_id, work.index.duration_seconds, len(work.index.frame_seconds), origin, size)

    def find_detector(self, spec: str) -> DetectorSource:
        nouns, download = self.table.vocabulary.nouns or coco_names(), not self.request.dry_run
        return find_detector(spec, nouns=nouns, video_ids=self.cutoff_seconds, download=download)

    def forecast(self) -> Forecast:
        """What a run would do. Nothing is written."""
        try:
            pending, missing, note = self.pending, self.missing, ""
        except NotDownloadedError as error:
            pending = {video_id: list(self.kinds) for video_id in self.videos}
            missing, note = sorted(self.cutoff_seconds.keys() - self.videos.keys()), str(error)
        rows, row_bytes = (
            {video_id: self.expected_rows(video_id) for video_id in pending},
            functools.cache(self.row_bytes),
        )
        needed = sum(
            self.expected_rows(video, kind) * row_bytes(kind) for video, kinds in pending.items() for kind in kinds
        )
        return Forecast(
            len(self.cutoff_seconds), len(rows), sum(rows.values()), missing, needed, self.store.free_bytes(), note
        )

    def prepare(self) -> None:
        """Everything that can refuse the call, short of the first write. Only the first call does the work."""
        if self._prepared:
            return
        if self.cutoff_seconds and len(self.missing) == len(self.cutoff_seconds):
            raise InputError(
                f"{self.request.videos} has none of the videos, such as {self.missing[0]}.MP4. Check --videos."
            )
        forecast = self.forecast()
        if forecast.needed_bytes > forecast.free_bytes:
            raise InputError(f"{self.store.path}: {forecast.disk}. Make room, or choose another --store.")
        for kind in sorted({kind for kinds in self.pending.values() for kind in kinds}):
            self.load_models(kind)
        self._prepared = True

    def begin(self) -> None:
        """Make the store, and note which videos are pending."""
        self.prepare()
        self.store.create()
        for kind, product in self.products.items():
            product.create(self._recipe(kind))
        for video_id in self.pending:
            self.manifest.mark_unfinished(video_id)
        self.manifest.save()
        for video_id in self.cutoff_seconds.keys() - self.pending.keys() - set(self.missing):
            with self._ledger.holding(video_id):
                self._ledger.restamp(video_id)
                self.manifest.mark_finished(video_id)

    def process(self, video_id: str) -> str | None:
        """Store one video, unless another process has done so meanwhile. Returns the error, if it fails."""
        with self._ledger.holding(video_id):
            try:
                if kinds := self._ledger.stale_kinds(video_id):
                    self._store_video(video_id, kinds)
            except Exception as error:  # one video's failure must not cost the others; the summary names it
                message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                self.manifest.mark_unfinished(video_id, message)
                return message
            self.manifest.mark_finished(video_id)
        return None

    def finish(self) -> Summary:
        return summarise(self.manifest, self.splits, computed=self.pending)

    def run(self) -> Summary:
        """All the steps, in the calling process."""
        self.begin()
        if self.pending:
            with ThreadPoolExecutor(self.engine.videos_at_once) as pool, self.tracking() as track:
                try:
                    futures = {pool.submit(self.process, video_id): video_id for video_id in self.pending}
                    for future in as_completed(futures):
                        track(futures[future], future.result())
                finally:
                    pool.shutdown(wait=False, cancel_futures=True)
        return self.finish()

    @contextlib.contextmanager
    def tracking(self) -> Iterator[Callable[[str, str | None], None]]:
        """Yields a function to call as each video ends. An interruption stops the videos that are under way."""
        rows = {video_id: self.expected_rows(video_id) for video_id in self.pending}
        with progress_bar(MofNCompleteColumn()) as progress:
            bar = progress.add_task(self.command, total=sum(rows.values()))

            def track(video_id: str, error: str | None) -> None:
                progress.advance(bar, rows.pop(video_id))
                if error or progress.disable:
                    console.print(f"{video_id} {'failed' if error else 'stored'}, {len(rows)} to go")

            try:
                yield track
            except BaseException:
                self.engine.stopping.set()
                raise

    @cached_property
    def manifest(self) -> Manifest:
        """Splits that earlier runs with the same settings worked on stay part of it."""
        products = {kind: product.name for kind, product in self.products.items()}
        key = value_digest(products)[:6]
        # Two presets that come to the same products share the job, under the name that it got first.
        known = [name for name in Manifest.names(self.store, self.command) if name.endswith(key)]
        name = known[0] if known else f"{self.command}-{self.request.config.preset}-{key}"
        splits, missing = set(self.splits), set(self.missing)
        unlabelled = set() if self.request.annotations else set(self.videos)
        if known:
            with contextlib.suppress(DamageError):
                earlier = Manifest.load(self.store, name)
                splits |= set(earlier.splits) & {sample.split for sample in self.table.samples}
                missing |= set(earlier.missing_videos) - self.cutoff_seconds.keys()
                unlabelled |= {video for video in earlier.unlabelled_videos if self._ledger.has_entries(video)}
        return Manifest(
            self.store,
            name,
            f"{self.models}, gap {self.clip.gap_seconds:g} s" if self.request.annotations else self.models,
            products,
            self.table,
            sorted(splits),
            self.clip.gap_seconds,
            sorted(missing),
            sorted(unlabelled),
        )

    def _recipe(self, kind: str) -> dict[str, Any]:
        """Data sets share video names, so each has products of its own. EK-100's are those that name none."""
        return self.recipes[kind] | ({} if self.table.dataset == "ek100" else {"dataset": self.table.dataset})

    def _at_hand(self) -> set[str]:
        return {name.lower() for name in (*find_videos(self.request.videos), *self.store.video_ids())}

    def _input_files(self, kind: str, video_id: str) -> dict[str, Path]:
        video = {"video": self.videos[video_id]} if video_id in self.videos else {}
        return video | self.detection_files(kind, video_id)

    def _read_ahead(self, video_id: str) -> None:
        """Index the video that will take this one's place, so that the models never wait for that."""
        from naopipe.pipeline.video.index import read_index

        def index_quietly(path: Path) -> None:
            with contextlib.suppress(InputError, OSError):  # its own turn reports it
                read_index(path, apart=True)

        order = list(self.pending)
        for successor in order[order.index(video_id) + self.engine.videos_at_once :][:1]:
            threading.Thread(target=index_quietly, args=(self.videos[successor],), daemon=True).start()

    def _check_shape(self, video_id: str, index: "VideoIndex") -> None:
        """A downscaled copy will do, since boxes scale. A cropped or turned one will not."""
        (height, width), (full_height, full_width) = index.size, self.table.video_sizes.get(video_id, index.size)
        if not math.isclose(width / height, full_width / full_height, rel_tol=0.02):
            raise VideoError(
                f"{index.path} is {width}x{height}, and was annotated at {full_width}x{full_height}. "
                "Use a copy of the same proportions."
            )

    def _store_video(self, video_id: str, kinds: list[str]) -> None:
        from naopipe.pipeline.video.index import read_index

        sources = {kind: self._ledger.sources(kind, video_id) for kind in kinds}
        asked = self.cutoff_seconds[video_id]
        with contextlib.ExitStack() as stack:
            # Hashing a video takes as long as a good part of the pass, so it runs alongside.
            hashing = stack.enter_context(ThreadPoolExecutor(1)).submit(
                lambda: {kind: {role: each.record() for role, each in sources[kind].items()} for kind in kinds}
            )
            stopwatch = Stopwatch()
            with stopwatch.timing("indexing"):
                index = read_index(self.videos[video_id], apart=True)
            self._read_ahead(video_id)
            rows = {sample_id: cutoff for sample_id, cutoff in asked.items() if index.covers(cutoff)}
            listed_seconds = self.table.video_seconds.get(video_id, 0)
            if len(rows) < len(asked) and index.duration_seconds < listed_seconds - _LENGTH_SLACK_SECONDS:
                raise VideoError(
                    f"{index.path} lasts {index.duration_seconds:.1f} s, not the listed {listed_seconds:.1f} s. "
                    "Download it again."
                )
            self._check_shape(video_id, index)
            counts = {kind: self.row_count(kind, video_id, list(rows.values()), index) for kind in kinds}
            writers = {kind: stack.enter_context(self.products[kind].writer(video_id, counts[kind])) for kind in kinds}
            made_with = self.engine.describe(index)
            if filling := {kind: writer for kind, writer in writers.items() if counts[kind]}:
                made_with |= self.compute_rows(
                    Work(video_id, index, list(rows), list(rows.values()), filling, stopwatch)
                )
            made_with["stage_seconds"] = stopwatch.read()
            records = hashing.result()
            if sources != {kind: self._ledger.sources(kind, video_id) for kind in kinds}:
                raise VideoError(f"{index.path} changed while it was read. Run again when it is complete.")
            for kind, writer in writers.items():
                writer.publish(
                    Record(
                        records[kind],
                        list(rows),
                        asked,
                        *index.size,
                        len(index.frame_seconds),
                        index.duration_seconds,
                        made_with,
                        self.labels_digest(kind, video_id),
                    )
                )
