"""Matching one vocabulary's nouns to another's, by name."""

import json
from collections.abc import Sequence
from pathlib import Path

from naopipe.annotations.ek100 import read_classes
from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import Vocabulary

EK55_CLASS_FILE = "EPIC_noun_classes.csv"
NO_NOUN = -1


def spoken(key: str) -> str:
    """`board:chopping` as people say it: `chopping board`."""
    head, *modifiers = key.split(":")
    return " ".join([*modifiers, head])


def match_nouns(names: Sequence[str], vocabulary: Vocabulary) -> list[int]:
    """For each name, the noun that has it as its key, else as a synonym, else `NO_NOUN`."""
    keys = {key: noun for noun, key in enumerate(vocabulary.nouns)}
    synonyms = {name: noun for noun, group in enumerate(vocabulary.noun_synonyms) for name in group}
    exact = synonyms | keys
    nouns = {spoken(name): noun for table in (synonyms, keys) for name, noun in table.items()} | exact
    return [nouns.get(name.lower(), NO_NOUN) for name in names]


def read_class_names(path: Path) -> list[str]:
    """A detector's classes in order, from EK-55's or EK-100's noun CSV, or an Ego4D STA annotation file."""
    if path.suffix.lower() != ".json":
        return list(read_classes(path))
    try:
        names = {each["id"]: each["name"] for each in json.loads(path.read_bytes())["noun_categories"]}
        # Ego4D writes `tape_measure_(measuring_tape)`.
        return [names[number].partition("_(")[0].replace("_", " ") for number in range(len(names))]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} has no noun_categories with ids from 0: {error!r}. Check class_file.") from None
