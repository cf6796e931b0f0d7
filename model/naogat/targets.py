"""What NAOGAT is trained towards: each sample's action, and its next active object where curation found one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from naopipe.annotations import nao
from naopipe.annotations.errors import InputError
from naopipe.annotations.nao import NaoLabel
from naopipe.annotations.samples import Reason, Sample
from naopipe.pipeline.extraction.dataset import Clip, ClipDataset

Actions = Mapping[tuple[int | None, int | None], int]
"""Class numbers by verb and noun."""
_SAME_FRAME_SECONDS = 1e-3


class Targets(NamedTuple):
    """For B samples with room for M objects each."""

    verb: Tensor
    noun: Tensor
    action: Tensor
    """-1 for a pair of verb and noun that training never saw."""
    boxes_xyxy: Tensor
    """B x M x 4, in pixels of the video."""
    nouns: Tensor
    """B x M; -1 where there is no object."""
    verbs: Tensor
    ttc_seconds: Tensor
    """B x M; NaN where there is nothing to learn."""


class Labels:
    """The rows of label files, checked against the samples and frames that they are used with."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._infos = {path: nao.read_info(path) for path in paths}
        self._rows: dict[str, tuple[Path, NaoLabel]] = {}
        for path in paths:
            for sample_id, label in nao.read_csv(path).items():
                if self._rows.setdefault(sample_id, (path, label))[1] != label:
                    raise InputError(f"{self._rows[sample_id][0]} and {path} differ on {sample_id}. Give one of them.")

    @property
    def gap_seconds(self) -> float | None:
        """That of the first file, if curation recorded it."""
        return next((info.get("gap_seconds") for info in self._infos.values()), None)

    def check(self, clips: ClipDataset, *, optional: bool) -> None:
        """A sample without a row has no box. Unless its labels are optional, a split must have some rows."""
        labelled = [sample for sample in clips.samples if sample.id in self._rows]
        if not labelled and not optional:
            first, files = clips.samples[0], ", ".join(map(str, self._paths))
            raise InputError(f"{files}: no row is of the {first.split} split, such as {first.id}. Check --labels.")
        for sample in labelled:
            path, label = self._rows[sample.id]
            if problem := _find_mismatch(sample, label, self._infos[path], clips):
                raise InputError(f"{path}: {sample.id} {problem}.")

    def box(self, sample: Sample) -> tuple[float, ...] | None:
        return self._rows[sample.id][1].box_xyxy if sample.id in self._rows else None

    def targets(self, samples: Sequence[Sample], actions: Actions) -> Targets:
        boxes = [self.box(sample) for sample in samples]
        has_box = torch.tensor([[box is not None] for box in boxes])
        verb, noun = torch.tensor([(sample.verb, sample.noun) for sample in samples]).T
        return Targets(
            verb,
            noun,
            torch.tensor([actions.get((sample.verb, sample.noun), -1) for sample in samples]),
            torch.tensor([[box or (0.0, 0.0, 0.0, 0.0)] for box in boxes]),
            noun[:, None].where(has_box, -1),
            verb[:, None].where(has_box, -1),
            # EK-100 observes every action up to the same gap, so its time to contact is a constant.
            torch.full(has_box.shape, torch.nan),
        )

    def check_frames(self, samples: Sequence[Sample], clips: Clip) -> None:
        """A box belongs to one frame, which must be the last that the model sees."""
        for sample, seconds in zip(samples, clips.frame_seconds[:, -1].tolist(), strict=True):
            path, label = self._rows.get(sample.id, (None, None))
            if label and label.box_xyxy and abs((label.frame_seconds or 0) - seconds) > _SAME_FRAME_SECONDS:
                raise InputError(
                    f"{path}: {sample.id} has its box on the frame at {label.frame_seconds} s, and its clip ends at "
                    f"{seconds:.3f} s. Curate and extract with the same --gap and videos."
                )


def _find_mismatch(sample: Sample, label: NaoLabel, info: dict[str, Any], clips: ClipDataset) -> str | None:
    """`info` is what curation recorded beside the file, if anything."""
    (height, width), gap = clips.frame_size(sample.video_id), clips.manifest.gap_seconds
    video = info.get("video_metadata", {}).get(sample.video_id, {})
    curated = video.get("frame_width", width), video.get("frame_height", height)
    x1, y1, x2, y2 = label.box_xyxy or (0, 0, 0, 0)
    if (label.video_id, label.verb, label.noun) != (sample.video_id, sample.verb, sample.noun):
        return (
            f"has verb {label.verb} and noun {label.noun} in {label.video_id}, but the features have {sample.verb} "
            f"and {sample.noun} in {sample.video_id}. Run curation and extraction on the same annotations"
        )
    if info.get("gap_seconds", gap) != gap:
        return f"was curated with a gap of {info['gap_seconds']:g} s and extracted with {gap:g} s. Use the same --gap"
    if label.reason in (Reason.VIDEO_MISSING, Reason.VIDEO_PENDING):
        return (
            f"was curated without {sample.video_id}, which has been extracted since. Run `naopipe curate-ek100` again"
        )
    if curated != (width, height):
        return (
            f"was curated at {curated[0]}x{curated[1]} and extracted at {width}x{height}. Use the same videos for both"
        )
    if x1 >= width or y1 >= height or x2 > 1.5 * width or y2 > 1.5 * height:
        return f"has the box {label.box_xyxy}, outside its {width}x{height} video. Write boxes in that video's pixels"
    return None
