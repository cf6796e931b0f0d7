"""The spec `detectron2:CONFIG,WEIGHTS`. Its key covers the resolved config, which only detectron2 can read."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from naopipe.annotations.digests import value_digest
from naopipe.pipeline.detectors.source import BuiltInDetector, Query
from naopipe.pipeline.weights.finding import absolute, find_weights, portable_weights

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.runtime.hardware import Hardware


@dataclass(frozen=True, eq=False, kw_only=True)
class Detectron2Source(BuiltInDetector):
    argument_name = "CONFIG,WEIGHTS"
    runs_code = True  # a config is code for detectron2, in YAML too
    config: Path

    @classmethod
    def find(cls, query: Query) -> Self:
        from naopipe.pipeline.detectors.detectron import config_digest

        config_name, _, weights_name = query.argument.partition(",")
        settings = config_digest(Path(config_name).expanduser())
        weights = find_weights(weights_name, download=query.download)
        digest = value_digest([settings, weights.digest])
        return cls(path=weights.path, digest=digest, config=absolute(config_name), **cls._fields(query))

    @classmethod
    def _portable_argument(cls, argument: str) -> str:
        config_name, _, weights_name = argument.partition(",")
        return f"{absolute(config_name)},{portable_weights(weights_name)}"

    def _build(self, hardware: "Hardware") -> "Detector":
        from naopipe.pipeline.detectors.detectron import Detectron2Detector

        return Detectron2Detector(self.config, self.path, hardware, self.short_side)
