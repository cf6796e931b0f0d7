"""The specs `FILE.py:NAME` and `module:NAME`: reading what a user's own detector says about itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from naopipe.annotations.digests import value_digest
from naopipe.annotations.registry import Member
from naopipe.pipeline.detectors.source import DetectorSource
from naopipe.pipeline.weights.own_network import OwnNetwork

if TYPE_CHECKING:
    from naopipe.pipeline.detectors.base import Detector
    from naopipe.pipeline.runtime.hardware import Hardware


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnSource(DetectorSource):
    network: OwnNetwork
    class_names: Sequence[str]
    """Empty for a detector that finds only hands."""
    is_open_vocabulary: bool

    @classmethod
    def find(cls, member: Member[Any], nouns: Sequence[str], download: bool) -> Self:
        """Imports the class, reads its attributes and finds its weights. The arguments are `find_detector`'s."""
        network = OwnNetwork.of(member)
        names, is_open, finds_hands = _read_attributes(network)
        network = network.with_weights(download)
        return cls(
            kind=member.name,
            spec=network.spec,
            path=network.file,
            digest=value_digest([member.digest, network.weights and network.weights.digest]),
            nouns=nouns if is_open else (),
            finds_hands=finds_hands,
            finds_only_hands=not (names or is_open),
            network=network,
            class_names=list(nouns if is_open else names),
            is_open_vocabulary=is_open,
        )

    @classmethod
    def is_hand_detector(cls, member: Member[Any]) -> bool:
        """Returns what `finds_only_hands` will be, without downloading anything."""
        names, is_open, _ = _read_attributes(OwnNetwork.of(member))
        return not (names or is_open)

    @property
    def recipe(self) -> dict[str, Any]:
        # The names can come from another file, whose changes the code's digest does not cover.
        return super().recipe | {"code": self.network.member.digest, "class_names": value_digest(self.class_names)}

    def _build(self, hardware: "Hardware") -> "Detector":
        from naopipe.pipeline.detectors.own import OwnDetector

        return OwnDetector(self.network, hardware, self.class_names, self.is_open_vocabulary, self.finds_hands)


def _read_attributes(network: OwnNetwork) -> tuple[Sequence[str], bool, bool]:
    """Returns the class's `class_names`, `open_vocabulary` and `finds_hands`, of which it must set at least one."""

    def are_names(value: object) -> bool:
        return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)

    names = network.attribute("class_names", (), "a list of strings", are_names)
    attributes = names, network.flag("open_vocabulary"), network.flag("finds_hands")
    if not any(attributes):
        raise network.error(
            "does not say what it finds",
            "Give the class `class_names`, `open_vocabulary = True` or `finds_hands = True`",
        )
    return attributes
