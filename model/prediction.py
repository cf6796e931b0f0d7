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
from naopipe.annotations.samples import Vocabulary
from naopipe.model.naogat.network import frame_extent
from naopipe.model.naogat.scoring import best_objects
from naopipe.model.naogat.task import build_naogat
from naopipe.model.runs.experiment import open_record
from naopipe.model.runs.folder import Run
from naopipe.pipeline.extraction.replay import Replay
from naopipe.pipeline.loaders.clips import Clip
from naopipe.pipeline.runtime.progress import progress_bar
from naopipe.pipeline.video.errors import DamagedPictureError
from naopipe.pipeline.video.index import VideoIndex, read_index
from naopipe.pipeline.video.overlay import Caption, write_overlay

_KEPT_OBJECTS = 5


@dataclass(frozen=True)
class VideoPredictions:
    index: VideoIndex
    moments: list[dict[str, Any]]
    """Each has `seconds`, the time of its last observed frame, and `objects`, the likeliest first."""
    origin: dict[str, Any]
    """The `run` and the `checkpoint` that made them."""
    damaged_count: int = 0
    """How many predictions are left out, because they need a frame that cannot be decoded."""

    @property
    def video(self) -> Path:
        return self.index.path

    def write_json(self, path: str | Path) -> None:
        height, width = self.index.size
        document = {"video": self.video.name, "width": width, "height": height} | self.origin
        write_text(Path(path), json.dumps(document | {"predictions": self.moments}, indent=1) + "\n")

    def write_video(self, path: str | Path) -> None:
        """Each frame shows the likeliest object of the latest prediction that is not after it."""

        def caption(seconds: float, best: dict[str, Any]) -> Caption:
            return Caption(
                seconds,
                best["box"],
                f"{best['verb']} {spoken(best['noun'])} in {best['time_to_contact']:.2f} s ({best['score']:.0%})",
            )

        write_overlay(self.index, [caption(each["seconds"], each["objects"][0]) for each in self.moments], Path(path))


def predict_video(
    video: str | Path,
    run: str | Path,
    *,
    every_seconds: float = 0.25,
    store: str | Path | None = None,
    backbone: str | None = None,
    detector: str | None = None,
    device: str = "auto",
    frame_rate: float | None = None,
) -> VideoPredictions:
    """Slides a trained NAOGAT over a video. It needs the run's folder and the weights that made its features.

    Args:
        video: A video file, or a folder or tar of numbered images.
        run: The run's folder.
        every_seconds: The time from one prediction to the next.
        store: Only for a run of release 0.3.0 or earlier that has not been evaluated since, if its store has moved.
        backbone: Where the backbone's weights are, if they have moved.
        detector: The same for the detector, or the detector that made a run's files of detections.
        device: "auto", "cpu", "cuda" or "cuda:N".
        frame_rate: The images per second of a folder or tar. Those of EPIC-KITCHENS need none.
    """
    if not 0.01 <= every_seconds <= 3600:
        raise InputError(f"--every is {every_seconds:g}. Give 0.01 to 3600 seconds.")
    folder = Run(Path(run))
    record = open_record(folder, Path(store) if store else None).record
    if record.model != "naogat" or record.model_digest:
        raise InputError(f"{run} is a run of {record.model}, which finds no objects. Give a run of NAOGAT.")
    state = folder.load_best(model := build_naogat(record))
    if not state.history[-1]["losses"]["noun"]:
        raise InputError(f"{run} was trained without any box, so it finds no objects. Train it with --labels.")
    index, table = read_index(Path(video), frame_rate=frame_rate), record.dataset
    replay = Replay(record.features[0], backbone, detector, device)
    model.to(replay.engine.hardware.device).eval()

    ends = [
        end
        for step in range(math.ceil(index.duration_seconds / every_seconds))
        if index.covers(end := step * every_seconds)
    ]
    # EK-100's time to contact is a constant, so the model has not learnt it: it is the gap.
    gap_seconds = None if table.has_objects else record.features[0].gap_seconds
    moments: list[dict[str, Any]] = []
    with progress_bar(MofNCompleteColumn()) as progress:
        bar = progress.add_task("predict", total=len(ends))

        def look(clip: Clip) -> None:
            moments.append(_describe(clip, best_objects(model(clip)), table.vocabulary, gap_seconds))
            progress.advance(bar)

        try:
            replay.slide(index, ends, look)
        except DamagedPictureError:
            if not (undamaged := replay.undamaged(index, ends)):
                raise
            moments.clear()
            progress.reset(bar, total=len(undamaged))
            replay.slide(index, undamaged, look)
    origin = {"run": str(run), "checkpoint": state.name_checkpoint()}
    return VideoPredictions(index, moments, origin, len(ends) - len(moments))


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
