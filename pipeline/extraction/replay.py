"""Making clips of a new video exactly as a store's were made, without storing them."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import torch

from naopipe.annotations.errors import InputError
from naopipe.pipeline.backbones.sources import find_backbone
from naopipe.pipeline.config.settings import ClipSettings, ComputeSettings
from naopipe.pipeline.detectors.base import VideoFacts
from naopipe.pipeline.detectors.specs import find_detector
from naopipe.pipeline.extraction.encoder import Encoder
from naopipe.pipeline.extraction.job import keep_last_step, top_detections
from naopipe.pipeline.extraction.sampling import plan_clips, step_ends
from naopipe.pipeline.inference.batching import Output
from naopipe.pipeline.inference.engine import Engine
from naopipe.pipeline.loaders.clips import Clip, no_detections
from naopipe.pipeline.runtime.stopwatch import Stopwatch
from naopipe.pipeline.store.entries import Entry, read_attributes
from naopipe.pipeline.store.kinds import DETECTIONS, FEATURES
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.video.index import VideoIndex


class Replay:
    def __init__(self, manifest: Manifest, backbone: str | None, detector: str | None, device: str) -> None:
        """The weights are looked for where extraction found them, unless they are named. They must be the same."""
        recipes = {kind: read_attributes(manifest.store.path / name) for kind, name in manifest.products.items()}
        entries = next(
            each.entries for each in manifest.standings().values() if each.entries and each.entries[FEATURES].files
        )
        recipe = recipes[FEATURES]
        self.channels = [entries[FEATURES].shape(name)[-1] for name in ("maps", "last_map")]
        self.engine = Engine(ComputeSettings(device=device))
        self._clip = ClipSettings(frames=recipe["frames"], frames_per_second=recipe["frames_per_second"])
        self._stride = recipe["temporal_stride"]

        source = find_backbone(_named(backbone, entries[FEATURES], "backbone"), recipe["side"])
        if not source.recipe.items() <= recipe.items():
            raise InputError(f"{source.spec} is not the backbone of {manifest.name}. Name that with --backbone.")
        network = source.load(self._clip.frames, self._stride, self.engine.hardware)
        self._encoder = Encoder(source, network, self._stride, self.engine.batch_size)

        self._detector = None
        if DETECTIONS in recipes:
            made, spec = recipes[DETECTIONS]["detector"], _named(detector, entries[DETECTIONS], "detector")
            if spec.startswith("precomputed:") and not detector:
                raise InputError(f"{manifest.name} has its detections from files. Name their detector with --detector.")
            self._find = partial(find_detector, spec, nouns=made["nouns"])
            found = self._find()
            if made["weights"] and found.recipe != made:
                raise InputError(f"{spec} is not the detector of {manifest.name}. Name that with --detector.")
            self._detector, self._count = found, recipes[DETECTIONS]["count"]
            self._last_step_only = entries[DETECTIONS].record.made_with.get("last_step_only", False)

    def slide(self, index: VideoIndex, end_seconds: Sequence[float], look: Callable[[Clip], None]) -> None:
        """Calls `look` with a batch of one clip for each end in turn, on the engine's device."""
        clips, rows = plan_clips(index, end_seconds, self._clip), iter(range(len(end_seconds)))
        queues: list[deque[Output]] = [deque() for _ in range(2 if self._detector else 1)]

        def take(queue: deque[Output], arrays: Output) -> None:
            queue.append(arrays)
            while all(queues):
                row = next(rows)
                parts = {"frame_seconds": clips.frame_seconds[row, None], "padded": clips.padded[row, None]}
                parts |= {name: array for each in queues for name, array in each.popleft().items()}
                columns = no_detections(*parts["maps"].shape[:2]) | {
                    name: torch.tensor(array) for name, array in parts.items()
                }
                columns["frame_size"] = torch.tensor([index.size], dtype=torch.float32)
                look(Clip(**{name: each.to(self.engine.hardware.device) for name, each in columns.items()}))

        feeds = [self._encoder.feed(clips.frame_indices, partial(take, queues[0]))]
        if self._detector:
            facts = VideoFacts(index.path.stem, index.duration_seconds, len(index.frame_seconds))
            source = self._detector if self._detector.digest else self._find(video_ids=[facts.video_id])
            models = (source.load(self.engine.hardware).for_video(facts), self._count)
            mask = keep_last_step if self._last_step_only else dict
            steps = step_ends(clips.frame_indices, self._stride)
            feeds.append(self.engine.frame_feed(top_detections, models, steps, lambda row: take(queues[1], mask(row))))
        self.engine.feed(index, feeds, Stopwatch())


def _named(given: str | None, entry: Entry, role: str) -> str:
    if name := given or entry.record.made_with.get(role):
        return name
    raise InputError(f"{entry.path} does not say where its {role} is. Name it with --{role}.")
