"""Curation: cache the evidence on where each action's object is, then write the label files."""

import dataclasses
from functools import cached_property
from pathlib import Path
from typing import Any

from naopipe.annotations.corrections import Corrections, read_corrections
from naopipe.annotations.errors import InputError, VideoError
from naopipe.pipeline.curation.classes import ClassMap, find_class_file, map_classes
from naopipe.pipeline.curation.hindsight.method import Hindsight
from naopipe.pipeline.curation.labels import Labeller
from naopipe.pipeline.curation.paper.cascade import CROP_CLASSES, HELD_OBJECTS
from naopipe.pipeline.curation.settings import CurationSettings
from naopipe.pipeline.detectors.specs import DetectorSource, find_hand_object_files
from naopipe.pipeline.jobs.job import Job, Request, Work, own_detector
from naopipe.pipeline.store.summary import Summary

EVIDENCE = "curation"
_ROW_BYTES = 3200  # 100 detections, two held objects, and a row in each label file


class Curation(Job):
    command = "curate-ek100"
    kinds = (EVIDENCE,)

    def __init__(self, request: Request) -> None:
        self.settings = request.config.read(CurationSettings)
        self._detector_spec = own_detector(self.settings.detector, request.config, "an EK-55 checkpoint")
        super().__init__(request)
        if unlabelled := {sample.split for sample in self.table.samples if sample.noun is None} & set(self.splits):
            raise InputError(f"The {unlabelled.pop()} split has no nouns to find. Curate the labelled splits.")
        self._hindsight = None
        if self.settings.method == "hindsight":
            self._hindsight = Hindsight(self.settings, self.table, self.clip.gap_seconds, download=not request.dry_run)
        Corrections.read(self._corrections_path)  # so that a bad row stops the run before it starts
        given, sample_ids = self.settings.corrections, {sample.id for sample in self.table.samples}
        self._new_corrections = read_corrections(Path(given).expanduser(), sample_ids) if given else []

    @cached_property
    def recipes(self) -> dict[str, dict[str, Any]]:
        hands = self._hand_source.recipe if self._hand_source else None
        models = {"detector": self._detector_source.recipe, "hands": hands}
        method: dict[str, Any] = {"held": [HELD_OBJECTS, CROP_CLASSES]}
        if self._hindsight:
            assert self.request.annotations
            method = {"hindsight": self._hindsight.recipe(find_class_file(self.settings, self.request.annotations))}
        return {EVIDENCE: models | {"gap_seconds": self.clip.gap_seconds} | method}

    @property
    def models(self) -> str:
        models = f"{self.settings.detector}, hands from {self._hand_spec or 'the official files'}"
        hindsight = f", in hindsight with {self.settings.crop_classifier} and {self.settings.tracker}"
        return models + hindsight if self._hindsight else models

    def labels_digest(self, kind: str, video_id: str) -> str:
        return self._hindsight.labels_digest(video_id) if self._hindsight else ""

    def row_bytes(self, kind: str) -> int:
        return _ROW_BYTES

    def detection_files(self, kind: str, video_id: str) -> dict[str, Path]:
        sources = {"detections": self._detector_source, "hands": self._hand_source_for(video_id)}
        return {role: source.files[video_id] for role, source in sources.items() if source and video_id in source.files}

    def load_models(self, kind: str) -> None:
        hand_sources = {video_id: self._hand_source_for(video_id) for video_id in self.pending}
        if not any(hand_sources.values()):
            raise InputError(
                f"There is no hand detector for {next(iter(hand_sources))}. Add --detector hand-object:WEIGHTS, "
                "or put the official hand-objects/<video>.pkl files beside the videos."
            )
        sources = {self._detector_source, *filter(None, hand_sources.values())}
        self._loaded = {source: source.load(self.engine.hardware) for source in sources}
        detector = self._loaded[self._detector_source]
        self._classes = {"class_count": detector.class_count, "class_names": detector.class_names}
        class_map = self._map_classes(self._classes)  # so that a missing class file stops the run before it starts
        if self._hindsight:
            self._hindsight.load(self.engine.hardware, class_map)

    def compute_rows(self, work: Work) -> dict[str, Any]:
        from naopipe.pipeline.curation.paper.gathering import gather_evidence

        if not (hand_source := self._hand_source_for(work.video_id)):
            raise VideoError(f"{work.video_id} has no hand-objects file. Add it, or --detector hand-object:WEIGHTS.")
        facts = self.video_facts(work)
        detector, hands = (self._loaded[source].for_video(facts) for source in (self._detector_source, hand_source))
        frame_indices, writer = work.index.frames_at(work.cutoff_seconds), work.writers[EVIDENCE]
        writer.append({"frame_index": frame_indices, "frame_seconds": work.index.frame_seconds[frame_indices]})
        if self._hindsight:
            feed = self._hindsight.feed(work, detector, hands, self.engine.batch_size, writer.append)
        else:
            feed = self.engine.frame_feed(gather_evidence, (detector, hands), frame_indices, writer.append)
        self.engine.feed(work.index, [feed], work.stopwatch)
        return {"hands": hands.hand_method} | self._classes

    def finish(self) -> Summary:
        summary = super().finish()
        with self.store.lock("labels"):
            corrections = Corrections.read(self._corrections_path)
            if self._new_corrections:
                corrections.add(self._new_corrections)
                corrections.write(self._corrections_path)
            if summary.failed and not summary.stored:  # earlier label files are worth more than rows without a box
                return summary
            standings = self.manifest.standings()
            entries = {video_id: each.entries[EVIDENCE] for video_id, each in standings.items() if each.entries}
            described = [entry.record.made_with for entry in entries.values() if entry.record.sample_ids]
            class_map = self._map_classes(described[0] if described else {"class_count": 0, "class_names": []})
            labeller = Labeller(self.manifest, entries, class_map, self.settings, corrections)
            labels = {split: labeller.write(split, self.manifest.locate(split, standings)) for split in self.splits}
        return dataclasses.replace(summary, labels=labels)

    def _map_classes(self, described: dict[str, Any]) -> ClassMap:
        count, names = described["class_count"], described["class_names"]
        assert self.request.annotations
        return map_classes(count, names, self.table.vocabulary, self.settings, self.request.annotations)

    def _hand_source_for(self, video_id: str) -> DetectorSource | None:
        is_official = not self.settings.hands and video_id in self._official_hands.files
        return self._official_hands if is_official else self._hand_source

    @property
    def _corrections_path(self) -> Path:
        return self.store.label_file(self.table.dataset, "").with_name(f"{self.table.dataset}_corrections.csv")

    @property
    def _hand_spec(self) -> str | None:
        return self.settings.hands or self.settings.fallback_hands

    @cached_property
    def _detector_source(self) -> DetectorSource:
        source = self.find_detector(self._detector_spec)
        if source.finds_only_hands:
            raise InputError(f"{self._detector_spec} names no nouns. Set it as [curation] hands, not as detector.")
        return source

    @cached_property
    def _hand_source(self) -> DetectorSource | None:
        if not (spec := self._hand_spec):
            return None
        source = self._detector_source if spec == self._detector_spec else self.find_detector(spec)
        if not source.finds_hands:
            raise InputError(f"{spec} finds no hands. Use hand-object:WEIGHTS, the official files or an OWL model.")
        return source

    @cached_property
    def _official_hands(self) -> DetectorSource:
        return find_hand_object_files(self.request.videos, self.videos)
