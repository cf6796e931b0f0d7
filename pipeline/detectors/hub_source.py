"""The spec `hf:MODEL_ID`: OWL with the data set's nouns, or a detector of the DETR family with its own classes."""

from typing import TYPE_CHECKING, Self

from naopipe.annotations.errors import InputError
from naopipe.pipeline.detectors.source import BuiltInDetector, Query
from naopipe.pipeline.weights.finding import HUB, find_weights, portable_weights
from naopipe.pipeline.weights.hub import PREPROCESSOR, TOKENIZER, read_json, require_files

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.runtime.hardware import Hardware

_OPEN_VOCABULARY = "open-vocabulary"
_OPEN_VOCABULARY_MODELS = ("owlvit", "owlv2")


class HubSource(BuiltInDetector):
    argument_name = "MODEL_ID"

    @classmethod
    def find(cls, query: Query) -> Self:
        weights, fields = find_weights(HUB + query.argument, download=query.download), cls._fields(query)
        model_type = read_json(weights.path / "config.json").get("model_type")
        if model_type in _OPEN_VOCABULARY_MODELS:
            if query.short_side:
                raise InputError(f"{query.argument} has one input size. Leave out @{query.short_side}.")
            # Without its files, transformers would build a tokenizer of two tokens, and say nothing.
            require_files(weights.path, TOKENIZER)
            fields |= {"kind": _OPEN_VOCABULARY, "nouns": query.nouns, "finds_hands": True}
        if model_type:  # any other model is no detector at all, as loading it will say
            require_files(weights.path, PREPROCESSOR)
        return cls(path=weights.path, digest=weights.digest, **fields)

    @classmethod
    def _portable_argument(cls, argument: str) -> str:
        return portable_weights(HUB + argument).removeprefix(HUB)

    def _build(self, hardware: "Hardware") -> "Detector":
        from naopipe.pipeline.detectors.hub import ClosedSetDetector, OpenVocabularyDetector

        if self.kind == _OPEN_VOCABULARY:
            return OpenVocabularyDetector(self.path, hardware, self.nouns)
        return ClosedSetDetector(self.path, hardware, self.short_side)
