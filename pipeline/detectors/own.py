"""A user's own `nn.Module` as a detector. docs/extending.md describes what it must look like."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from naopipe.annotations.nao import Step
from naopipe.annotations.nouns import spoken
from naopipe.pipeline.detectors import boxes
from naopipe.pipeline.detectors.base import MAX_DETECTIONS, Detections, Detector, Hands, take
from naopipe.pipeline.detectors.hands import HAND_OBJECT_THRESHOLD, match_by_overlap
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.video.frames import Frames
from naopipe.pipeline.weights.own_network import OwnNetwork


class OwnDetector(Detector):
    """Calls the network as torchvision's detectors are called, in float32, and checks all that it returns."""

    def __init__(
        self, network: OwnNetwork, hardware: Hardware, names: Sequence[str], is_open_vocabulary: bool, finds_hands: bool
    ) -> None:
        self._network, self._device, self._has_labels = network, hardware.device, bool(names)
        arguments = {"nouns": [spoken(name) for name in names]} if is_open_vocabulary else {}
        self._module = network.build(hardware.device, **arguments)
        self.class_names = list(names) or ["object in contact"]
        self.class_count = len(self.class_names)
        if finds_hands:
            self.hand_method, self.usual_threshold = Step.HAND_OBJECT, HAND_OBJECT_THRESHOLD
        # A trial run, so that a mistake stops the command before it starts on the videos.
        self.detect(
            Frames(torch.zeros(2, 3, 256, 456, dtype=torch.uint8, device=self._device), torch.zeros(2).double())
        )

    @torch.inference_mode()
    def detect(self, frames: Frames) -> Detections:
        with self._network.reporting_errors():
            results = self._module(frames.pixels.contiguous() / 255)
            if not isinstance(results, list | tuple) or [isinstance(r, Mapping) for r in results] != [True] * len(
                frames
            ):
                problem = f"does not return {len(frames)} dictionaries for {len(frames)} images"
                raise self._network.error(problem, "Return a list with a dictionary for each image")
            objects, positions = self._read_boxes(results, "", frames.size)
            if self._has_labels:
                labels = self._read_indices(results, "labels", "scores", [range(self.class_count)] * len(results))
                classes = take(labels, positions.clamp(min=0)).where(positions >= 0, -1)
                objects = Detections(objects.boxes_xyxy, objects.scores, classes)
            return (
                objects.with_hands(self._read_hands(results, objects, positions, frames.size))
                if self.hand_method
                else objects
            )

    def _read_hands(
        self, results: Sequence[Any], objects: Detections, positions: Tensor, size: tuple[int, int]
    ) -> Hands:
        """`positions` says where each of the sorted `objects` stood in the network's own list."""
        hands, hand_positions = self._read_boxes(results, "hand_", size)
        hands = hands.top(count := max(2, int((hands.scores > 0).sum(1).max())))
        if not any("hand_objects" in result for result in results):
            return Hands(hands.boxes_xyxy, hands.scores, match_by_overlap(hands, objects))
        allowed = [range(-1, len(result["scores"])) for result in results]
        held = take(self._read_indices(results, "hand_objects", "hand_scores", allowed), hand_positions[:, :count])
        is_held = (held[..., None] == positions[:, None]) & ((held >= 0) & (hands.scores > 0))[..., None]
        return Hands(hands.boxes_xyxy, hands.scores, is_held.int().argmax(2).where(is_held.any(2), -1))

    def _read_boxes(self, results: Sequence[Any], prefix: str, size: tuple[int, int]) -> tuple[Detections, Tensor]:
        """Returns each frame's best boxes, all of class 0, and their positions in the network's own list or -1."""
        tables = []
        for result in results:
            scores = self._read(result, f"{prefix}scores", None).float()
            corners = boxes.clip(self._read(result, f"{prefix}boxes", (len(scores), 4)).float(), *size)
            if len(outside := scores[(scores < 0) | (scores > 1)]):
                raise self._network.error(
                    f"returns {outside[0]:g} among its {prefix}scores", "Return scores from 0 to 1"
                )
            numbers = torch.arange(len(scores), device=self._device)
            tables.append(torch.column_stack((corners, scores * boxes.has_area(corners), numbers)))
        best = Detections.from_rows(tables).top(MAX_DETECTIONS)
        return Detections(best.boxes_xyxy, best.scores, best.classes.clamp(max=0)), best.classes

    def _read_indices(self, results: Sequence[Any], name: str, scores_name: str, allowed: Sequence[range]) -> Tensor:
        """Returns the integers under `name`, one for each score, padded to N x K with at least one -1."""
        rows = []
        for result, limits in zip(results, allowed, strict=True):
            row = self._read(result, name, (len(result[scores_name]),))
            if len(outside := row[(row < limits.start) | (row >= limits.stop) | (row != row.long())]):
                remedy = f"Return integers from {limits.start} to {limits.stop - 1}"
                raise self._network.error(f"returns {outside[0]:g} among its {name}", remedy)
            rows.append(torch.nn.functional.pad(row.long(), (0, 1), value=-1))
        return pad_sequence(rows, batch_first=True, padding_value=-1)

    def _read(self, result: Mapping[str, Any], name: str, shape: tuple[int, ...] | None) -> Tensor:
        """Returns one finite value of an image's dictionary. A `shape` of None stands for a vector of any length."""
        if name not in result:
            raise self._network.error(f"returns no {name!r} for an image", "Add it, as an empty list if there are none")
        values = torch.as_tensor(result[name], device=self._device)
        shape = shape or (values.numel(),)
        if values.shape != shape and (values.numel() or shape[0]):
            raise self._network.error(f"returns {name} of shape {tuple(values.shape)}", f"Return the shape {shape}")
        if not values.isfinite().all():
            raise self._network.error(f"returns {name} that are not finite", "Check its weights and its arithmetic")
        return values.reshape(shape)
