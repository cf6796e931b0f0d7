"""What NAOGAT is trained towards: each sample's action, and its next active objects where there are any."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from naopipe.annotations.errors import InputError
from naopipe.annotations.labels import Label, LabelSet
from naopipe.annotations.samples import Reason, Sample, StaObject
from naopipe.annotations.submissions import Objects
from naopipe.model.training.actions import Actions
from naopipe.pipeline.loaders.clips import Clip, ClipDataset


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

    @classmethod
    def of(
        cls, samples: Sequence[Sample], objects: Sequence[Sequence[StaObject]], actions: Actions, room: int
    ) -> "Targets":
        padding = [StaObject((0, 0, 0, 0), -1, -1, torch.nan)] * room
        boxes, nouns, verbs, ttc = map(torch.tensor, Objects.of([[*each, *padding][:room] for each in objects]))
        verb, noun, action = actions.classes(samples).T
        return cls(verb, noun, action, boxes.float(), nouns, verbs, ttc.float())


def check_labels(labels: LabelSet, clips: ClipDataset) -> None:
    """Refuse labels that were made for other annotations, videos or gaps than these clips."""
    for sample in clips.samples:
        if (label := labels.labels.get(sample.id)) and (problem := _find_mismatch(sample, label, clips)):
            raise InputError(f"{label.path}: {sample.id} {problem}.")


def check_frames(labels: LabelSet, samples: Sequence[Sample], clips: Clip) -> None:
    """A box belongs to one frame, which must be the last that the model sees. Ego4D's uids name theirs."""
    for sample, seconds in zip(samples, clips.frame_seconds[:, -1].tolist(), strict=True):
        label = labels.labels.get(sample.id)
        if not label or not label.objects or label.frame_seconds is None or sample.objects:
            continue
        if abs(label.frame_seconds - seconds) > label.slack_seconds:
            raise InputError(
                f"{label.path}: {sample.id} has its box on the frame at {label.frame_seconds:g} s, and its clip ends "
                f"at {seconds:.3f} s. Make the labels and the features with the same --gap and videos."
            )


def _find_mismatch(sample: Sample, label: Label, clips: ClipDataset) -> str | None:
    table, gap = clips.manifest.table, clips.manifest.gap_seconds
    size = clips.frame_size(sample.video_id)
    height, width = label.frame_size or table.video_sizes.get(sample.video_id, size)
    videos = (sample.video_id, table.clip_origins.get(sample.video_id, ("",))[0], "")
    if label.video_id.upper() not in map(str.upper, videos):
        return (
            f"is in {label.video_id}, but the features have it in {sample.video_id}. Use the same annotations for both"
        )
    if label.row and not table.has_objects and (label.row.verb, label.row.noun) != (sample.verb, sample.noun):
        return (
            f"has verb {label.row.verb} and noun {label.row.noun}, but the features have {sample.verb} and "
            f"{sample.noun}. Run curation and extraction on the same annotations"
        )
    if label.gap_seconds not in (None, gap):
        return f"was curated with a gap of {label.gap_seconds:g} s and extracted with {gap:g} s. Use the same --gap"
    if label.row and label.row.reason in (Reason.VIDEO_MISSING, Reason.VIDEO_PENDING):
        return (
            f"was curated without {sample.video_id}, which has been extracted since. Run `naopipe curate-ek100` again"
        )
    if abs(width * size[0] / (height * size[1]) - 1) > 0.02:
        return (
            f"was curated at {width}x{height} and extracted at {size[1]}x{size[0]}. Use videos of the same proportions"
        )
    for (x1, y1, x2, y2), noun, verb, _ in label.objects:
        if noun >= len(table.vocabulary.nouns) or verb >= len(table.vocabulary.verbs):
            return f"has verb {verb} and noun {noun}, which {table.dataset} does not have. Use its ids"
        if x1 >= width or y1 >= height or x2 > 1.5 * width or y2 > 1.5 * height or max(x2, y2) <= 1:
            return (
                f"has the box {x1, y1, x2, y2}, outside its {width}x{height} video or under a pixel. Write its pixels"
            )
    return None
