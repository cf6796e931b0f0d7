"""NAOGAT on a store's clips and labels, as the trainer sees it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from naopipe.annotations.digests import value_digest
from naopipe.annotations.errors import InputError
from naopipe.annotations.labels import LabelSet, curated_files
from naopipe.annotations.samples import TRAIN, VALIDATION, Sample, StaObject
from naopipe.model.naogat.losses import naogat_losses
from naopipe.model.naogat.network import Dimensions, Naogat, Prediction
from naopipe.model.naogat.scoring import Habits, score_split
from naopipe.model.naogat.targets import Targets, check_frames, check_labels
from naopipe.model.settings import NaogatSettings
from naopipe.model.training.actions import Actions
from naopipe.model.training.batches import Columns
from naopipe.model.training.task import Metrics, Outputs, Result
from naopipe.pipeline.loaders.clips import Clip, ClipDataset
from naopipe.pipeline.store.catalogue import open_extraction
from naopipe.pipeline.store.root import Store


class NaogatTask:
    name = "naogat"

    def __init__(
        self,
        store: Path,
        settings: NaogatSettings,
        features: str | None = None,
        labels: Sequence[Path] = (),
        *,
        trained: dict[str, Any] | None = None,
        split: str = VALIDATION,
    ) -> None:
        """With the identity of a `trained` run, the task is to score that on one `split`."""
        self._settings = settings
        self._labels = LabelSet(labels or curated_files(store))
        manifest = open_extraction(Store(store), features, self._labels.gap_seconds)
        self.table = manifest.table
        is_curated = self.table.dataset == "ek100"
        if not labels and not is_curated:
            self._labels = LabelSet([])
        self._labels.of(self.table)
        splits = [split] if trained else [TRAIN, VALIDATION] if VALIDATION in manifest.splits else [TRAIN]
        datasets = {split: ClipDataset(store, split, manifest.name) for split in splits}
        if not datasets[splits[0]].samples:
            raise InputError(f"{store} has no stored clip of the {splits[0]} split. `naopipe status` says why.")
        self._datasets = {split: dataset for split, dataset in datasets.items() if dataset.samples}
        for split, dataset in self._datasets.items():
            if not trained and (is_curated or (labels and not (self.table.has_objects and self._labels.splits))):
                self._require_labels(split, bool(labels), store)
            check_labels(self._labels, dataset)

        self._views = 0 if trained else self._datasets[TRAIN].view_count
        self.samples: dict[str, Sequence[Sample]] = {split: each.samples for split, each in self._datasets.items()}
        self._objects = {sample.id: self._targets_of(sample) for samples in self.samples.values() for sample in samples}
        self._room = max(1, *map(len, self._objects.values()))
        self._habits = Habits.of([each for sample in self.table.split(TRAIN) for each in self._labels.objects(sample)])
        self._actions = Actions(trained["actions"]) if trained else Actions.of(self.table.split(TRAIN))
        vocabulary, example = self.table.vocabulary, self._datasets[splits[0]][0]
        sizes = (len(vocabulary.verbs), len(vocabulary.nouns), len(self._actions))
        self._dimensions = Dimensions(len(example.maps), *sizes, example.maps.shape[-1], example.last_map.shape[-1])
        self.origin = {"store": str(store.resolve()), "labels": [str(path.resolve()) for path in labels]}
        self.identity: dict[str, Any] = {
            "naogat": settings.identity(),
            "features": manifest.products,
            "clips": value_digest([[each.digest for each in datasets.values()], vars(self.table.subsets)]),
            "boxes": value_digest(
                [[self._describe_objects(each) for each in samples] for samples in self.samples.values()]
            ),
            "dimensions": dict(zip(Dimensions._fields[:4], self._dimensions, strict=False)),
            "actions": self._actions.pairs,
        }

    def describe(self, split: str) -> str:
        samples = self.samples[split]
        views = f", each with {self._views} views" if self._views and split == TRAIN else ""
        return (
            f"{len(samples)} {split} clips, {sum(bool(self._objects[each.id]) for each in samples)} with a box{views}"
        )

    def build_model(self) -> nn.Module:
        return Naogat(self._settings, self._dimensions)

    def read(self, samples: Sequence[Sample]) -> Columns:
        clips = self._datasets[samples[0].split].read(samples)
        check_frames(self._labels, samples, clips)
        return (*clips, *Targets.of(samples, [self._objects[each.id] for each in samples], self._actions, self._room))

    @property
    def rows_per_sample(self) -> int:
        return 1 + self._views

    def read_training(self, samples: Sequence[Sample]) -> Columns:
        """The plain clips, and then each of their views."""
        plain = self.read(samples)
        if not self._views:
            return plain
        rows, (clip, targets) = [plain], _unpack(plain)
        inside = targets.boxes_xyxy.clamp(min=0).minimum(clip.frame_size.flip(1).repeat(1, 2)[:, None])
        for clips, crops in self._datasets[TRAIN].read_views(samples):
            is_cut = (inside[..., :2] < crops[:, None, :2] - 1) | (inside[..., 2:] > crops[:, None, 2:] + 1)
            if (cut := (is_cut.any(2) & (targets.nouns >= 0)).any(1)).any():
                raise InputError(
                    f"A view of {samples[int(cut.int().argmax())].id} cuts off its target, so it was made for other "
                    "labels. Run `naopipe extract-features --views N` again, with the same --labels as here."
                )
            rows.append((*clips, *targets._replace(boxes_xyxy=targets.boxes_xyxy - crops[:, None, :2].repeat(1, 1, 2))))
        return [torch.cat(column) for column in zip(*rows, strict=True)]

    def forward(self, model: nn.Module, batch: Columns) -> tuple[dict[str, Tensor], Prediction]:
        clip, targets = _unpack(batch)
        prediction = model(clip)
        return naogat_losses(prediction, clip, targets, self._settings), prediction

    def score(self, split: str, outputs: Outputs) -> Result:
        clips = ((_unpack(batch)[0], output) for batch, output in outputs(split))
        return score_split(self._datasets[split], self._labels, self._actions, self._habits, clips)

    def merit(self, metrics: Metrics) -> float:
        """What the data set's challenge ranks by."""
        by_objects = metrics.get("sta", {}).get("map_box_noun_verb_ttc")
        return float(metrics["recall"]["overall"]["action"] if by_objects is None else by_objects)

    def _require_labels(self, split: str, given: bool, store: Path) -> None:
        """A sample without a row has no box, and a user's own labels need not cover validation."""
        if split in self._labels.splits or (given and split != TRAIN):
            return
        if given:
            first, files = self._datasets[split].samples[0], ", ".join(map(str, self._labels.paths))
            raise InputError(f"{files}: no row is of the {split} split, such as {first.id}. Check --labels.")
        raise InputError(f"{store} has no boxes of the {split} split. Run `naopipe curate-ek100`, or give --labels.")

    def _targets_of(self, sample: Sample) -> tuple[StaObject, ...]:
        label = self._labels.labels.get(sample.id)
        score = label.row.score if label and label.row else None
        if sample.split == TRAIN and score is not None and score < self._settings.min_label_score:
            return ()
        return self._labels.objects(sample, self._datasets[sample.split].frame_size(sample.video_id))

    def _describe_objects(self, sample: Sample) -> object:
        """A curated box alone, as its action is the sample's."""
        objects = self._objects[sample.id]
        is_curated = len(objects) == 1 and objects[0][1:3] == (sample.noun, sample.verb) and not sample.objects
        return objects[0].box_xyxy if is_curated else objects or None


def _unpack(batch: Columns) -> tuple[Clip, Targets]:
    return Clip(*batch[: len(Clip._fields)]), Targets(*batch[len(Clip._fields) :])
