"""What NAOGAT is trained towards: each sample's action, and its next active object where curation found one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from naopipe.annotations import nao
from naopipe.annotations.errors import InputError
from naopipe.annotations.nao import NaoLabel
from naopipe.annotations.samples import Sample
from naopipe.pipeline.extraction.dataset import Clip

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

    def __init__(self, paths: Sequence[Path], actions: Mapping[tuple[int | None, int | None], int]) -> None:
        self._paths, self._actions = paths, actions
        self._rows: dict[str, tuple[Path, NaoLabel]] = {}
        for path in paths:
            for sample_id, label in nao.read_csv(path).items():
                if self._rows.setdefault(sample_id, (path, label))[1] != label:
                    raise InputError(f"{self._rows[sample_id][0]} and {path} differ on {sample_id}. Give one of them.")

    def require(self, samples: Sequence[Sample], *, optional: bool) -> None:
        """A sample without a row has no box. Unless its labels are optional, a split must have some rows."""
        if not optional and not any(sample.id in self._rows for sample in samples):
            files = ", ".join(map(str, self._paths))
            raise InputError(
                f"{files}: no row is of the {samples[0].split} split, such as {samples[0].id}. Check --labels."
            )
        for sample in samples:
            path, label = self._rows.get(sample.id, (None, None))
            if label and (label.video_id, label.verb, label.noun) != (sample.video_id, sample.verb, sample.noun):
                raise InputError(
                    f"{path}: {sample.id} has verb {label.verb} and noun {label.noun} in {label.video_id}, but the "
                    f"features have {sample.verb} and {sample.noun} in {sample.video_id}. "
                    "Run curation and extraction on the same annotations."
                )

    def box(self, sample: Sample) -> tuple[float, ...] | None:
        return self._rows[sample.id][1].box_xyxy if sample.id in self._rows else None

    def targets(self, samples: Sequence[Sample]) -> Targets:
        boxes = [self.box(sample) for sample in samples]
        has_box = torch.tensor([[box is not None] for box in boxes])
        verb, noun = torch.tensor([(sample.verb, sample.noun) for sample in samples]).T
        return Targets(
            verb,
            noun,
            torch.tensor([self._actions.get((sample.verb, sample.noun), -1) for sample in samples]),
            torch.tensor([[box or (0.0, 0.0, 0.0, 0.0)] for box in boxes]),
            noun[:, None].where(has_box, -1),
            verb[:, None].where(has_box, -1),
            # EK-100 observes every action up to the same gap, so its time to contact is a constant.
            torch.full(has_box.shape, torch.nan),
        )

    def check_frames(self, samples: Sequence[Sample], clips: Clip) -> None:
        """A box belongs to one frame, which must be the last that the model sees."""
        frames = zip(samples, clips.frame_seconds[:, -1].tolist(), clips.frame_size.tolist(), strict=True)
        for sample, seconds, (height, width) in frames:
            if box := self.box(sample):
                path, label = self._rows[sample.id]
                if abs((label.frame_seconds or 0) - seconds) > _SAME_FRAME_SECONDS:
                    raise InputError(
                        f"{path}: {sample.id} has its box on the frame at {label.frame_seconds} s, and its clip "
                        f"ends at {seconds:.3f} s. Curate and extract with the same --gap and videos."
                    )
                if box[0] >= width or box[1] >= height or box[2] > 1.5 * width or box[3] > 1.5 * height:
                    raise InputError(
                        f"{path}: {sample.id} has the box {box}, outside its {width:g}x{height:g} video. "
                        "Write boxes in pixels of the videos that were extracted."
                    )
