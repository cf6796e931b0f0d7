"""Runs a data set reader of the user's own, and checks the table that it returns."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from naopipe.annotations.errors import InputError
from naopipe.annotations.registry import Member, blaming
from naopipe.annotations.samples import TEST, Sample, SampleTable
from naopipe.annotations.tables import IDENTIFIER


def read_own_dataset(
    reader: Member[Callable[..., Any]], path: Path, splits: Sequence[str]
) -> tuple[SampleTable, list[str]]:
    """Returns the table that `reader` makes of `path`, and the splits to work on: by default the labelled ones."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check --annotations.")
    name = f"{reader.file}:{reader.attribute}"
    with blaming(reader.file):
        table = reader.load()(path)
    if not isinstance(table, SampleTable):
        raise InputError(f"{name} does not return a SampleTable, but a {type(table).__name__}. Correct it.")
    try:  # as the store will read it back
        table = msgspec.convert(msgspec.to_builtins(table, enc_hook=_as_python), SampleTable)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"{name} returns a value of the wrong type: {error}. Correct it.") from None
    if mistake := next(_mistakes(table), None):
        raise InputError(f"In the table that {name} returns, {mistake}.")

    present = list(dict.fromkeys(sample.split for sample in table.samples))
    chosen = list(dict.fromkeys(splits)) or [split for split in present if not split.startswith(TEST)]
    if not chosen or set(chosen) - set(present):
        wanted = f"split {min(set(chosen) - set(present))!r}" if chosen else "labelled split"
        raise InputError(f"{name} finds no {wanted} in {path}. It finds: {', '.join(present) or 'no sample'}.")
    return replace(table, reader_digest=reader.digest or "", named_in_keys=True), chosen


def _as_python(value: Any) -> Any:
    """A reader that uses pandas gives NumPy's numbers and arrays."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r:.60} is no number, text or list")
    return value.tolist()


def _mistakes(table: SampleTable) -> Iterator[str]:
    names = (name for sample in table.samples for name in (sample.id, sample.split))
    for name in (table.dataset, *names):
        if not IDENTIFIER.fullmatch(name):
            yield f"{name!r} is no id. Use letters, digits, '_', '.' and '-', and start with no sign"
    for sample_id, count in Counter(sample.id for sample in table.samples).most_common(1):
        if count > 1:
            yield f"two samples have the id {sample_id}. Give each its own"
    spellings: dict[str, str] = {}
    for sample in table.samples:
        if (other := spellings.setdefault(sample.video_id.lower(), sample.video_id)) != sample.video_id:
            yield f"the videos {other} and {sample.video_id} differ only in letter case. Write one of them"
        yield from (f"{sample.id} {mistake}" for mistake in _sample_mistakes(sample, table))


def _sample_mistakes(sample: Sample, table: SampleTable) -> Iterator[str]:
    verbs, nouns = range(len(table.vocabulary.verbs)), range(len(table.vocabulary.nouns))
    if "/" in sample.video_id:
        yield f"is in the video {sample.video_id}. Give the file's name alone, without its folder and suffix"
    if not 0 <= sample.start_seconds < math.inf:
        yield f"starts at {sample.start_seconds} s. Give the seconds from the start of its video"
    for verb, noun in [(sample.verb, sample.noun), *((each.verb, each.noun) for each in sample.objects)]:
        is_unlabelled = verb is None and noun is None and sample.split.startswith(TEST)
        if not is_unlabelled and (verb not in verbs or noun not in nouns):
            yield f"has verb {verb} and noun {noun}. Count from 0 through the {len(verbs)} verbs and {len(nouns)} nouns"
    if sample.objects and (not table.has_objects or sample.video_id not in table.video_sizes):
        yield "has objects. Set has_objects, and give its video's height and width in video_sizes"
    if any(len(each.box_xyxy) != 4 for each in sample.objects):
        yield "has a box that is not four numbers. Write x1, y1, x2, y2"
