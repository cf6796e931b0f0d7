"""The registry of detectors, and finding one by the spec that the user gives."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from naopipe.annotations.errors import InputError
from naopipe.annotations.registry import OWN_CODE, Member, Registry, names_own_code
from naopipe.pipeline.detectors.own_source import OwnSource
from naopipe.pipeline.detectors.precomputed_source import find_hand_object_files
from naopipe.pipeline.detectors.source import BuiltInDetector, DetectorSource, Query
from naopipe.pipeline.weights.own_network import portable_own_code

__all__ = [
    "DETECTORS",
    "DetectorSource",
    "assign_roles",
    "find_detector",
    "find_hand_object_files",
    "portable",
    "runs_code",
]

DETECTORS: Registry[type[BuiltInDetector]] = Registry(
    "detector",
    {
        "faster-rcnn": "naopipe.pipeline.detectors.rcnn.sources:FasterRcnnSource",
        "hand-object": "naopipe.pipeline.detectors.rcnn.sources:HandObjectSource",
        "detectron2": "naopipe.pipeline.detectors.detectron_source:Detectron2Source",
        "hf": "naopipe.pipeline.detectors.hub_source:HubSource",
        "precomputed": "naopipe.pipeline.detectors.precomputed_source:PrecomputedSource",
    },
)
_SPEC = re.compile(r"([^:]+):(.+?)(?:@(\d+))?")
_SHORT_SIDES = range(32, 4097)


def find_detector(
    spec: str, *, nouns: Sequence[str] = (), video_ids: Collection[str] = (), download: bool = True
) -> DetectorSource:
    """Finds a detector's files, without loading the network. Only `detectron2:` and the user's code import torch.

    Args:
        spec: `KIND:ARGUMENT` with an optional `@SHORT_SIDE`, or `FILE.py:NAME` or `module:NAME`.
        nouns: What an open-vocabulary detector looks for.
        video_ids: The videos to find precomputed detections for.
        download: If False, weights that would have to be downloaded raise `NotDownloadedError`.
    """
    if _is_own_code(spec):
        return OwnSource.find(_find_own_code(spec), nouns, download)
    member, query = _parse(spec)
    return member.find(replace(query, nouns=nouns, video_ids=video_ids, download=download))


def assign_roles(specs: Sequence[str]) -> dict[str, str]:
    """Returns curation's settings `detector` and `hands`, from specs in any order. Nothing is downloaded."""
    roles: dict[str, str] = {}
    for spec in specs:
        if _is_own_code(spec):
            only_hands = OwnSource.is_hand_detector(_find_own_code(spec))
        else:
            member, query = _parse(spec)
            only_hands = member.is_hand_detector(query)
        role = "hands" if only_hands else "detector"
        if roles.setdefault(role, spec) != spec:
            raise InputError(f"{roles[role]} and {spec} do the same job. Give one for objects and one for hands.")
    return roles


def runs_code(spec: str) -> bool:
    """Returns whether using the spec would run the user's code, or a detectron2 config. This call runs neither."""
    kind = spec.partition(":")[0]
    return DETECTORS.find(kind).load().runs_code if kind in DETECTORS.members else names_own_code(spec)


def portable(spec: str) -> str:
    """Returns the spec with its local paths made absolute, and its URLs without credentials. It runs no code."""
    if _is_own_code(spec):
        return portable_own_code(spec)
    member, query = _parse(spec)
    return member.portable(query)


def _is_own_code(spec: str) -> bool:
    return spec.partition(":")[0] not in DETECTORS.members and names_own_code(spec)


def _find_own_code(spec: str) -> Member[Any]:
    try:
        return DETECTORS.find(spec)
    except InputError as error:  # a misspelt kind looks like a module's name
        raise InputError(f"{spec!r} names no detector. {error} The built-in ones are {_usage()}.") from None


def _usage() -> str:
    return ", ".join(f"{kind}:{DETECTORS.find(kind).load().argument_name}" for kind in DETECTORS.members)


def _parse(spec: str) -> tuple[type[BuiltInDetector], Query]:
    match = _SPEC.fullmatch(spec)
    member = DETECTORS.find(match[1]).load() if match and match[1] in DETECTORS.members else None
    if not match or not member or match[2].count(",") < member.argument_name.count(","):
        raise InputError(f"{spec!r} names no detector. Write {_usage()}, or name your own as {OWN_CODE}.")
    if match[3] and int(match[3]) not in _SHORT_SIDES:
        raise InputError(f"{spec!r} asks for a short side of {match[3]} pixels. Choose 32 to 4096.")
    return member, Query(match[1], match[2], int(match[3]) if match[3] else None)
