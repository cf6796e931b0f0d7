"""NAOGAT on a store's clips and labels, as the trainer sees it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import Sample
from naopipe.model.naogat.losses import naogat_losses
from naopipe.model.naogat.network import Dimensions, Naogat, Prediction
from naopipe.model.naogat.scoring import score_split
from naopipe.model.naogat.targets import Labels, Targets
from naopipe.model.settings import NaogatSettings
from naopipe.model.training.batches import Columns
from naopipe.model.training.task import TRAIN, VALIDATION, Metrics
from naopipe.pipeline.digests import value_digest
from naopipe.pipeline.extraction.catalogue import open_extraction
from naopipe.pipeline.extraction.dataset import Clip, ClipDataset
from naopipe.pipeline.store.root import Store


class NaogatTask:
    name = "naogat"

    def __init__(
        self, store: Path, settings: NaogatSettings, features: str | None = None, labels: Sequence[Path] = ()
    ) -> None:
        curated = {split: Store(store).label_file("ek100", split) for split in (TRAIN, VALIDATION)}
        self._settings, self._labels = settings, Labels(labels or [path for path in curated.values() if path.is_file()])
        self._manifest = open_extraction(Store(store), features, self._labels.gap_seconds)
        splits = [TRAIN, VALIDATION] if VALIDATION in self._manifest.splits else [TRAIN]
        self._datasets = {split: ClipDataset(store, split, self._manifest.name) for split in splits}
        self.samples: dict[str, Sequence[Sample]] = {
            split: data.samples for split, data in self._datasets.items() if data.samples
        }
        if TRAIN not in self.samples:
            raise InputError(f"{store} has no stored clip of the train split. `naopipe status` says why.")

        actions = sorted({(sample.verb, sample.noun) for sample in self._manifest.table.split(TRAIN)})
        self._actions = {pair: number for number, pair in enumerate(actions)}
        for split in self.samples:
            if not labels and not curated[split].is_file():
                raise InputError(f"{curated[split]} does not exist. Run `naopipe curate-ek100`, or give --labels.")
            self._labels.check(self._datasets[split], optional=bool(labels) and split != TRAIN)
        vocabulary, steps = self._manifest.table.vocabulary, len(self._datasets[TRAIN][0].maps)
        self._dimensions = Dimensions(steps, len(vocabulary.verbs), len(vocabulary.nouns), len(actions))
        self.identity: dict[str, Any] = {
            "naogat": settings.model_dump(),
            "features": self._manifest.products,
            "clips": value_digest(
                [[data.digest for data in self._datasets.values()], vars(self._manifest.table.subsets)]
            ),
            "boxes": value_digest([list(map(self._labels.box, samples)) for samples in self.samples.values()]),
            "dimensions": self._dimensions._asdict(),
            "actions": actions,
        }

    def build_model(self) -> nn.Module:
        return Naogat(self._settings, self._dimensions)

    def read(self, samples: Sequence[Sample]) -> Columns:
        clips = self._datasets[samples[0].split].read(samples)
        self._labels.check_frames(samples, clips)
        return (*clips, *self._labels.targets(samples, self._actions))

    def forward(self, model: nn.Module, batch: Columns) -> tuple[dict[str, Tensor], Prediction]:
        clip, targets = _unpack(batch)
        prediction = model(clip)
        return naogat_losses(prediction, clip, targets, self._settings), prediction

    def score(self, split: str, outputs: Iterable[tuple[Columns, Prediction]]) -> Metrics:
        return score_split(
            self._datasets[split], self._labels, ((*_unpack(batch), output) for batch, output in outputs)
        )

    def merit(self, metrics: Metrics) -> float:
        return float(metrics["recall"]["overall"]["action"])

    def describe(self, split: str) -> str:
        samples = self.samples[split]
        return f"{len(samples)} {split} clips, {sum(bool(self._labels.box(sample)) for sample in samples)} with a box"


def _unpack(batch: Columns) -> tuple[Clip, Targets]:
    return Clip(*batch[: len(Clip._fields)]), Targets(*batch[len(Clip._fields) :])
