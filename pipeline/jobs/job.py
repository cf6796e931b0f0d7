"""What curation and extraction share: find what is left to do, then do it a video at a time.

Making a job only reads, and needs no torch. Until `load`, it can be pickled and sent to a worker.
"""

import contextlib
import functools
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from naopipe.annotations.datasets import read_dataset
from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError, UnfinishedError
from naopipe.annotations.layout import VIDEO_SUFFIXES, find_files, find_videos
from naopipe.annotations.samples import SampleTable
from naopipe.pipeline.config.settings import ClipSettings, ComputeSettings
from naopipe.pipeline.detectors.coco import coco_names
from naopipe.pipeline.detectors.specs import DetectorSource, find_detector
from naopipe.pipeline.jobs.arrivals import still_arriving
from naopipe.pipeline.jobs.dispatch import Crew, dispatch
from naopipe.pipeline.jobs.request import Request, Work, own_detector
from naopipe.pipeline.runtime.progress import console
from naopipe.pipeline.store.entries import DamageError
from naopipe.pipeline.store.ledger import Ledger
from naopipe.pipeline.store.manifests import Manifest, observable_cutoffs
from naopipe.pipeline.store.root import Product, Store, check_video_id
from naopipe.pipeline.store.summary import Forecast, Summary, summarise
from naopipe.pipeline.weights.finding import NotDownloadedError

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import VideoFacts
    from naopipe.pipeline.inference.engine import Engine
    from naopipe.pipeline.video.index import VideoIndex

__all__ = ["Job", "Request", "Work", "own_detector"]

# A trial costs a whole decode, which one kill or power cut does not warrant.
_DEATHS_BEFORE_TRIAL = 2


class Job(ABC):
    """Is its own `Crew`, unless it is given one."""

    command: ClassVar[str]
    kinds: tuple[str, ...]
    """Of the products that it makes."""

    def __init__(self, request: Request) -> None:
        self.request, self.store = request, Store(request.store)
        self.clip, self.compute = request.config.read(ClipSettings), request.config.read(ComputeSettings)
        self.store.exists()
        self._prepared = False
        self._errors: dict[str, str] = {}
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
        for video_id in self.videos:
            check_video_id(video_id)
        self.arriving = self._set_arriving_aside()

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
    def ledger(self) -> Ledger:
        return Ledger(self.store, self.products, self.cutoff_seconds, self._input_files, self.labels_digest)

    @cached_property
    def pending(self) -> dict[str, list[str]]:
        """The kinds of product that each video still needs, the longest work first."""
        stale = {video_id: self.ledger.stale_kinds(video_id) for video_id in self.videos}
        order = sorted(filter(stale.get, stale), key=lambda video_id: (-self.expected_rows(video_id), video_id))
        return {video_id: stale[video_id] for video_id in order}

    @cached_property
    def pending_rows(self) -> dict[str, int]:
        """Kept, since an estimate may open the video, which each worker would otherwise do again."""
        return {video_id: self.expected_rows(video_id) for video_id in self.pending}

    @cached_property
    def missing(self) -> list[str]:
        """A video that is stored already need not be at hand."""
        return [video for video in self.cutoff_seconds if video not in self.videos and self.ledger.stale_kinds(video)]

    @cached_property
    def engine(self) -> "Engine":
        from naopipe.pipeline.inference.engine import Engine

        return Engine(self.compute, sum(self.pending_rows.values()))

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
        rows, row_bytes = sum(map(self.expected_rows, pending)), functools.cache(self.row_bytes)
        needed = sum(
            self.expected_rows(video, kind) * row_bytes(kind) for video, kinds in pending.items() for kind in kinds
        )
        return Forecast(len(self.cutoff_seconds), len(pending), rows, missing, needed, self.store.free_bytes(), note)

    def check(self) -> None:
        """Everything that can refuse the call without loading a model."""
        if self.cutoff_seconds and len(self.missing) == len(self.cutoff_seconds) and not self.arriving:
            raise InputError(
                f"{self.request.videos} has none of the videos, such as {self.missing[0]}.MP4. Check --videos."
            )
        if self.pending_rows:
            self.store.require_writable()
        forecast = self.forecast()
        if forecast.needed_bytes > forecast.free_bytes:
            raise InputError(f"{self.store.path}: {forecast.disk}. Make room, or choose another --store.")

    def prepare(self, crew: Crew | None = None) -> None:
        """Everything that can refuse the call, short of the first write. Only the first call does the work."""
        if not self._prepared:
            self.check()
            (crew or self).load()
            self._prepared = True

    def run(self, crew: Crew | None = None) -> Summary:
        """Prepare, begin, process each pending video, and finish."""
        self.prepare(crew)
        try:
            self.begin()
            if self.pending:
                self._errors = dispatch(self.command, self.pending_rows, crew or self)
            return self.finish()
        except OSError as error:
            raise UnfinishedError(self.store.path, error) from error

    def begin(self) -> None:
        """Make the store, and note which videos are pending."""
        self.prepare()
        self.store.create()
        for kind, product in self.products.items():
            product.create(self._recipe(kind))
        for video_id in self.pending:
            self.manifest.mark_pending(video_id)
        self.manifest.save()
        for video_id in self.cutoff_seconds.keys() - self.pending.keys() - set(self.missing):
            with self.ledger.holding(video_id):
                self.ledger.restamp(video_id)
                self.manifest.mark_finished(video_id)

    def load(self) -> None:
        for kind in sorted({kind for kinds in self.pending.values() for kind in kinds}):
            self.load_models(kind)

    def capacity(self) -> int:
        return self.engine.videos_at_once

    def process(self, video_id: str, *, read_ahead: bool = True) -> str | None:
        """Store one video, unless another process has done so meanwhile. Returns the error, if it fails."""
        from naopipe.pipeline.jobs.storing import store_video
        from naopipe.pipeline.video.crash_check import try_decoding

        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self.ledger.holding(video_id))
                if kinds := self.ledger.stale_kinds(video_id):
                    if stack.enter_context(self.ledger.attempt(video_id)) >= _DEATHS_BEFORE_TRIAL:
                        try_decoding(self.videos[video_id], self.compute.deadline_seconds)
                    store_video(self, video_id, kinds, self._successors.get(video_id) if read_ahead else None)
                self.manifest.mark_finished(video_id)
            except Exception as error:  # one video's failure must not cost the others; the summary names it
                message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                return self.fail(video_id, message)
        return None

    def fail(self, video_id: str, message: str) -> str:
        with contextlib.suppress(OSError):  # on a full disk, only this run's summary can tell
            self.manifest.mark_unfinished(video_id, message)
        return message

    def stop(self) -> None:
        self.engine.stopping.set()

    def finish(self) -> Summary:
        return summarise(self.manifest, self.splits, computed=self.pending, errors=self._errors)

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
                unlabelled |= {video for video in earlier.unlabelled_videos if self.ledger.has_entries(video)}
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

    @cached_property
    def _successors(self) -> dict[str, Path]:
        """For each pending video, the one that will take its place."""
        paths = [self.videos[video_id] for video_id in self.pending]
        return dict(zip(self.pending, paths[self.capacity() :], strict=False))

    def _set_arriving_aside(self) -> list[str]:
        paths = still_arriving(self.videos.values(), self.request.settle_seconds)
        arriving = [video_id for video_id, path in self.videos.items() if path in paths]
        for video_id in arriving:
            console.print(f"{self.videos.pop(video_id)} is still being copied, and is left for the next run.")
            if not self.request.annotations:
                del self.cutoff_seconds[video_id]
        return arriving
