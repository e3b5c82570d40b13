"""Entities, and the tags that mark them in BIO, IOB1 or BIOES."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pdabench.errors import InputError

TAG = re.compile("O|[BIESLUM]([-_].+)?")
# BILOU and BMES are BIOES under other letters.
_LETTERS = {"L": "E", "U": "S", "M": "I"}


class Entity(NamedTuple):
    start: int
    end: int
    """The place after its last word."""
    type: str


def _parts(tag: str) -> tuple[str, str]:
    return _LETTERS.get(tag[0], tag[0]), tag[2:]


def _steps(tags: Iterable[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield each tag's letter and type, and whether an entity of that type is open before it."""
    before = "O", ""
    for letter, kind in map(_parts, tags):
        yield letter, kind, before[0] in "BI" and before[1] == kind
        before = letter, kind


def entities_of(tags: Iterable[str]) -> list[Entity]:
    """Read entities from tags as conlleval does, which is right for each of the schemes."""
    entities: list[Entity] = []
    for place, (letter, kind, is_open) in enumerate(_steps(tags)):
        if letter in "IE" and is_open:
            entities[-1] = entities[-1]._replace(end=place + 1)
        elif letter != "O":
            entities.append(Entity(place, place + 1, kind))
    return entities


def tags_of(entities: Iterable[Entity], words: int, with_ends: bool = False) -> list[str]:
    """Return the tags in BIO, or `with_ends` in BIOES."""
    tags = ["O"] * words
    for start, end, kind in entities:
        letters = "B" + "I" * (end - start - 1)
        if with_ends:
            letters = "S" if end - start == 1 else letters[:-1] + "E"
        tags[start:end] = (f"{letter}-{kind}" if kind else letter for letter in letters)
    return tags


def check_scheme(sentences: Sequence[Sequence[tuple[str, str]]]) -> None:
    """Refuse a file whose tags, each with its place, do not all fit one scheme."""
    faults: dict[str, list[str]] = {"BIO": [], "IOB1": [], "BIOES": []}
    for sentence in sentences:
        tags = [tag for _, tag in sentence]
        steps = list(_steps([*tags, "O"]))
        for (place, tag), step, after in zip(sentence, steps, steps[1:], strict=False):
            (letter, _, is_open), goes_on = step, after[0] in "IE" and after[2]
            fits = {
                "BIO": letter in "OB" or (letter == "I" and is_open),
                "IOB1": letter in "OI" or (letter == "B" and is_open),
                "BIOES": (letter not in "IE" or is_open) and (letter not in "BI" or goes_on),
            }
            for scheme in faults:
                faults[scheme] += [] if fits[scheme] else [f"{place}: {tag}"]
    scheme = min(faults, key=lambda name: len(faults[name]))
    if faults[scheme]:
        raise InputError(
            f"{faults[scheme][0]} cannot stand here in {scheme}, which fits the file best, so the "
            f"entity's bounds are ambiguous. Such tags in the file: {len(faults[scheme]):,}. "
            "Mend them, or set entities.lenient to read them as conlleval does."
        )
