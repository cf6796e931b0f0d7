"""From cached evidence to a split's label files. Files that are up to date are left alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from naopipe.annotations import nao
from naopipe.annotations.corrections import Corrections
from naopipe.annotations.digests import file_digest, value_digest
from naopipe.annotations.nao import LabelledFrame, NaoLabel
from naopipe.annotations.samples import Reason, Sample
from naopipe.pipeline.curation.classes import ClassMap
from naopipe.pipeline.curation.hindsight import verdict
from naopipe.pipeline.curation.paper import cascade
from naopipe.pipeline.curation.rows import Box
from naopipe.pipeline.curation.settings import CurationSettings
from naopipe.pipeline.runtime.progress import console
from naopipe.pipeline.store.entries import Entry
from naopipe.pipeline.store.manifests import Manifest
from naopipe.pipeline.store.summary import LabelFile


class Labeller:
    def __init__(
        self,
        manifest: Manifest,
        entries: Mapping[str, Entry],
        class_map: ClassMap,
        settings: CurationSettings,
        corrections: Corrections,
    ) -> None:
        self._manifest, self._entries, self._class_map, self._settings = manifest, entries, class_map, settings
        self._corrections = corrections

    def write(self, split: str, places: Mapping[Sample, int | Reason]) -> LabelFile:
        table = self._manifest.table
        path = self._manifest.store.label_file(table.dataset, split)
        corrections = self._corrections.of({sample.id for sample in places})
        inputs = value_digest(
            [
                list(places.items()),
                [entry.digest for entry in self._entries.values()],
                [nouns.tolist() for nouns in self._class_map.nouns_by_offset.values()],
                self._settings.in_use,
                self._manifest.name,
                vars(table.subsets),
                [sample.noun for sample in table.samples],  # every split votes on the class offset
                table.vocabulary.verbs,
                table.vocabulary.nouns,
                *corrections,
            ]
        )
        info = nao.read_info(path)
        is_ours = path.is_file() and info.get("csv_sha256") == file_digest(path)
        if is_ours and info.get("inputs_sha256") == inputs:
            return LabelFile(path, False, info["coverage"], info["classes"])

        labels = [self._correct(self._label(sample, place)) for sample, place in places.items()]
        if unused := len(corrections) - sum(self._corrections.find(label) is not None for label in labels):
            console.print(f"{unused} corrections of {split} are for another frame or noun, and are not applied.")
        kept = None
        if path.is_file() and not is_ours:
            kept = path.rename(path.with_name(f"edited-{file_digest(path)[:8]}-{path.name}"))
        nao.write_csv(path, labels)
        if kept and kept.read_bytes() == path.read_bytes():  # a run was cut short between the CSV and its twin
            kept.unlink()
        elif kept:
            console.print(f"{path} is not as curation left it. That version is kept as {kept.name}.")
        info = {
            "description": "Model-labelled next-active objects. The actions are those of EPIC-KITCHENS-100.",
            "models": self._manifest.description,
            "gap_seconds": self._manifest.gap_seconds,
            "settings": self._settings.in_use,
            "classes": self._settled[1],
            "coverage": self._coverage(labels),
            "inputs_sha256": inputs,
            "csv_sha256": file_digest(path),
            "video_metadata": {
                video_id: _describe_video(self._entries[video_id])
                for video_id in sorted({label.video_id for label in labels} & self._entries.keys())
            },
        }
        frames = {
            sample.id: LabelledFrame(int(self._evidence[sample.video_id].frame_index[row]), self._manifest.gap_seconds)
            for sample, row in places.items()
            if isinstance(row, int)
        }
        nao.write_sta_json(path.with_suffix(".json"), labels, frames, table.vocabulary, info)
        return LabelFile(path, True, info["coverage"], info["classes"])

    @cached_property
    def _evidence(self) -> dict[str, cascade.Evidence | verdict.Evidence]:
        kind = cascade.Evidence if self._settings.method == "paper" else verdict.Evidence
        return {video_id: kind.read(entry) for video_id, entry in self._entries.items() if entry.record.sample_ids}

    @cached_property
    def _settled(self) -> tuple[NDArray[np.intp], dict[str, Any]]:
        """One choice for all splits, by all the labelled actions that are stored."""
        noun_of = {sample.id: sample.noun for sample in self._manifest.table.samples}
        votes = [
            (classes, noun)
            for video_id, evidence in self._evidence.items()
            if isinstance(evidence, cascade.Evidence)
            for classes, sample_id in zip(evidence.classes, self._entries[video_id].record.sample_ids, strict=True)
            if (noun := noun_of.get(sample_id)) is not None
        ]
        nouns, record = self._class_map.settle(votes)
        return nouns, record if self._settings.method == "paper" else {"offset": None, "agreement": {}}

    def _label(self, sample: Sample, place: int | Reason) -> NaoLabel:
        assert sample.verb is not None and sample.noun is not None
        action = (sample.id, sample.video_id, sample.verb, sample.noun)
        if isinstance(place, Reason):
            return NaoLabel(*action, reason=place)
        seconds = round(float(self._evidence[sample.video_id].frame_seconds[place]), 6)
        found = self._find_box(sample, place)
        if isinstance(found, Reason):
            return NaoLabel(*action, seconds, reason=found)
        return NaoLabel(*action, seconds, *found)

    def _find_box(self, sample: Sample, row: int) -> Box | Reason:
        evidence = self._evidence[sample.video_id]
        if isinstance(evidence, verdict.Evidence):
            return verdict.find_box(evidence, row, self._settings.hindsight_threshold)
        hand_method = self._entries[sample.video_id].record.made_with["hands"]
        return cascade.find_box(evidence, row, self._settled[0] == sample.noun, hand_method, self._settings)

    def _correct(self, label: NaoLabel) -> NaoLabel:
        if not (correction := self._corrections.find(label)):
            return label
        record = self._entries[label.video_id].record
        return correction.apply(label, record.width, record.height)

    def _coverage(self, labels: Sequence[NaoLabel]) -> dict[str, dict[str, int]]:
        subsets = self._manifest.table.subsets
        tail_verbs, tail_nouns = set(subsets.tail_verbs), set(subsets.tail_nouns)
        tail = [label for label in labels if label.verb in tail_verbs or label.noun in tail_nouns]
        return {
            name: dict(Counter(label.outcome for label in members))
            for name, members in {"all": labels, "tail": tail}.items()
        }


def _describe_video(entry: Entry) -> dict[str, float]:
    record = entry.record
    return {
        "frame_width": record.width,
        "frame_height": record.height,
        "fps": record.frame_count / record.duration_seconds,
    }
