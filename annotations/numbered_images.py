"""Recognises the frames of a video among the file names in a folder or a tar."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from naopipe.annotations.errors import VideoError
from naopipe.annotations.file_kinds import IMAGE_SUFFIXES, is_tar

_DIGITS = re.compile(r"([0-9]+)")
_HIDDEN = re.compile(r"(?:^|/)(?:\.(?!/)|__MACOSX/)")
_FLOW = re.compile(r"(?:^|/)(?:[uv]/|flow_[xy])")
_RIVAL_SHARE = 0.5


def holds_images(path: Path) -> bool:
    """Tells whether the video at `path` is a folder or tar of images, rather than a video file."""
    return path.is_dir() or is_tar(path)


def is_flow(name: str) -> bool:
    """Tells whether a path inside a folder or tar is named as EPIC-KITCHENS or TSN names optical flow."""
    return bool(_FLOW.search(name))


def group_images(names: Iterable[str]) -> list[dict[str, tuple[str, ...]]]:
    """Groups the numbered images whose names differ only in digits, the largest group first.

    Args:
        names: Paths inside a folder or tar. Hidden files, optical flow and anything but images are left out.

    Returns:
        For each group, the runs of digits in each of its names.
    """
    groups: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for name in names:
        stem, dot, suffix = name.removeprefix("./").rpartition(".")
        if dot + suffix.lower() in IMAGE_SUFFIXES:
            parts = _DIGITS.split(stem)
            groups["0".join(parts[::2])][name] = tuple(parts[1::2])  # lists would keep the garbage collector busy
    series = (
        images
        for pattern, images in groups.items()
        if "0" in pattern.rpartition("/")[2] and not _HIDDEN.search(pattern) and not is_flow(pattern)
    )
    return sorted(series, key=len, reverse=True)


def find_sequence(names: Iterable[str], place: Path) -> dict[int, str]:
    """Returns the name of each frame by its number, ascending. It is empty if there are no numbered images.

    Args:
        names: The paths inside a folder or tar.
        place: That folder or tar, for errors.
    """
    images, *others = group_images(names) or [{}]
    if not images:
        return {}
    if others and len(others[0]) > _RIVAL_SHARE * len(images):
        raise VideoError(
            f"{place} holds two series of images, such as {min(images)} and {min(others[0])}. "
            "Give each video a folder or tar of its own."
        )
    # A name can hold other numbers, such as the video's or a time. The frame's is the densest that never repeats.
    places = range(len(next(iter(images.values()))))
    fields = [[int(runs[place]) for runs in images.values()] for place in reversed(places)]
    distinct = [numbers for numbers in fields if len(set(numbers)) == len(numbers)]
    if not distinct:
        numbers = max(fields, key=lambda each: len(set(each)))
        last = dict(zip(numbers, images, strict=True))
        number, name = next(pair for pair in zip(numbers, images, strict=True) if last[pair[0]] != pair[1])
        raise VideoError(
            f"{place} has two images with the number {number}, {name} and {last[number]}. "
            "Remove one, or give each video a folder or tar of its own."
        )
    return dict(sorted(zip(min(distinct, key=lambda each: max(each) - min(each)), images, strict=True)))
