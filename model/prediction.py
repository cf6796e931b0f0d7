"""Sliding a trained NAOGAT over any video, with the preprocessing that it was trained on."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.progress import MofNCompleteColumn

from naopipe.annotations.errors import InputError
from naopipe.annotations.files import write_text
from naopipe.annotations.nouns import spoken
from naopipe.annotations.samples import TRAIN, Vocabulary
from naopipe.model.catalogue import find_store
from naopipe.model.naogat.network import Dimensions, Naogat, frame_extent
from naopipe.model.naogat.scoring import best_objects
from naopipe.model.settings import NaogatSettings
from naopipe.model.training.runs import Run
from naopipe.pipeline.extraction.replay import Replay
from naopipe.pipeline.loaders.clips import Clip
from naopipe.pipeline.runtime.progress import progress_bar
from naopipe.pipeline.store.catalogue import find_extraction
from naopipe.pipeline.video.index import read_index
from naopipe.pipeline.video.overlay import Caption, write_overlay

_KEPT_OBJECTS = 5


@dataclass(frozen=True)
class VideoPredictions:
    video: Path
    moments: list[dict[str, Any]]
    """Each has `seconds`, the time of its last observed frame, and `objects`, the likeliest first."""

    def write_json(self, path: Path) -> None:
        height, width = read_index(self.video).size
        document = {"video": self.video.name, "width": width, "height": height, "predictions": self.moments}
        write_text(path, json.dumps(document, indent=1) + "\n")

    def write_video(self, path: Path) -> None:
        """Each frame shows the likeliest object of the latest prediction that is not after it."""

        def caption(seconds: float, best: dict[str, Any]) -> Caption:
            return Caption(
                seconds,
                best["box"],
                f"{best['verb']} {spoken(best['noun'])} in {best['time_to_contact']:.2f} s ({best['score']:.0%})",
            )

        write_overlay(
            read_index(self.video), [caption(each["seconds"], each["objects"][0]) for each in self.moments], path
        )


def predict_video(
    video: str | Path,
    run: str | Path,
    *,
    every_seconds: float = 0.25,
    store: Path | None = None,
    backbone: str | None = None,
    detector: str | None = None,
    device: str = "auto",
) -> VideoPredictions:
    """`backbone` and `detector` say where the weights are, if they have moved since extraction."""
    if not 0.01 <= every_seconds <= 3600:
        raise InputError(f"--every is {every_seconds:g}. Give 0.01 to 3600 seconds.")
    folder = Run(Path(run))
    state = folder.require_state()
    identity = state.identity
    if "naogat" not in identity:
        raise InputError(f"{run} is a run of CA-EAA, which finds no objects. Give a run of NAOGAT.")
    if not state.history[-1]["losses"]["noun"]:
        raise InputError(f"{run} was trained without any box, so it finds no objects. Train it with --labels.")
    index = read_index(Path(video))
    manifest = find_extraction(find_store(folder, store), identity["features"], TRAIN)
    replay, table = Replay(manifest, backbone, detector, device), manifest.table
    dimensions = Dimensions(*identity["dimensions"].values(), *replay.channels)
    model = folder.load_best(Naogat(NaogatSettings(**identity["naogat"]), dimensions))
    model.to(replay.engine.hardware.device).eval()

    ends = [
        end
        for step in range(math.ceil(index.duration_seconds / every_seconds))
        if index.covers(end := step * every_seconds)
    ]
    # EK-100's time to contact is a constant, so the model has not learnt it: it is the gap.
    gap_seconds = None if table.has_objects else manifest.gap_seconds
    moments = []
    with progress_bar(MofNCompleteColumn()) as progress:
        bar = progress.add_task("predict", total=len(ends))

        def look(clip: Clip) -> None:
            moments.append(_describe(clip, best_objects(model(clip)), table.vocabulary, gap_seconds))
            progress.advance(bar)

        replay.slide(index, ends, look)
    return VideoPredictions(Path(video), moments)


def _describe(
    clip: Clip, found: tuple[torch.Tensor, ...], vocabulary: Vocabulary, gap_seconds: float | None
) -> dict[str, Any]:
    boxes, nouns, verbs, ttc, scores = (column[0] for column in found)
    boxes = boxes * frame_extent(clip)
    objects = [
        {
            "box": [round(corner, 1) for corner in boxes[query].tolist()],
            "noun": vocabulary.nouns[nouns[query]],
            "verb": vocabulary.verbs[verbs[query]],
            "noun_category_id": int(nouns[query]),
            "verb_category_id": int(verbs[query]),
            "time_to_contact": round(float(ttc[query]), 3) if gap_seconds is None else gap_seconds,
            "score": round(float(scores[query]), 4),
        }
        for query in scores.argsort(descending=True)[:_KEPT_OBJECTS]
    ]
    return {"seconds": round(float(clip.frame_seconds[0, -1]), 6), "objects": objects}
