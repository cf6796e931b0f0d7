"""What an action's words say about its object."""

import re
from typing import NamedTuple, Self

from naopipe.annotations.nouns import spoken
from naopipe.annotations.samples import Sample, Vocabulary

_HAND_NOUNS = ("hand", "glove")
_FIXTURES = (
    "cupboard",
    "drawer",
    "fridge",
    "freezer",
    "dishwasher",
    "oven",
    "microwave",
    "machine:washing",
    "door:kitchen",
    "hob",
    "sink",
)
_CARRYING_VERBS = ("take", "put", "move", "insert", "remove", "pour", "throw", "lift")
_CONTENTS = {
    "bottle": "oil sauce vinegar syrup milk juice drink wine beer gin soda whiskey liquid:washing",
    "jar": "salt spice sugar powder paste spreads oregano paprika turmeric cumin cinnamon",
    "tub": "yoghurt cream hummus",
    "packet": "flour cereal oatmeal",
}
_CONTAINERS = {noun: container for container, nouns in _CONTENTS.items() for noun in nouns.split()}


class ActionObject(NamedTuple):
    """An action's object."""

    noun: int
    phrase: str
    """As the narration has it: "mug" for the class cup, "bottle of olive oil" for oil."""
    is_hand: bool
    """It is a hand, or is worn on one."""
    is_fixture: bool
    """It is a part of the kitchen: large, and without a clear outline."""
    is_carried: bool
    """The verb says that it changes place."""

    @classmethod
    def of(cls, sample: Sample, vocabulary: Vocabulary) -> Self:
        assert sample.noun is not None and sample.verb is not None
        # The first word is the verb, and EK-100 lists some whole narrations as synonyms, such as `knife:wash`.
        key, words = vocabulary.nouns[sample.noun], set(re.findall(r"\w+", sample.narration.lower())[1:])
        words |= {word.removesuffix(plural) for word in words for plural in ("s", "es")}
        narrated = [name for name in vocabulary.noun_synonyms[sample.noun] if words.issuperset(name.split(":"))]
        phrase = spoken(max(narrated, key=len, default=key))
        if key in _CONTAINERS:  # whoever takes the oil takes its bottle
            phrase = f"{_CONTAINERS[key]} of {phrase}"
        is_carried = vocabulary.verbs[sample.verb] in _CARRYING_VERBS and key not in _FIXTURES
        return cls(sample.noun, phrase, key in _HAND_NOUNS, key in _FIXTURES, is_carried)
