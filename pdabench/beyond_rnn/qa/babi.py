"""Reads bAbI's format: numbered lines, of which a question has its answer and facts after tabs."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from pdabench.beyond_rnn.items.corpus import within_limit
from pdabench.config.sections import MAX_LENGTH
from pdabench.data.tables import PlacedLine
from pdabench.errors import InputError

_LINE = re.compile(r"\s*([0-9]{1,9})\s+(\S.*)")


@dataclass(frozen=True)
class Statement:
    number: int
    text: str
    words: tuple[str, ...]


@dataclass(frozen=True)
class Question:
    facts: tuple[Statement, ...]
    asked: Statement
    answer: str
    supporting: tuple[int, ...]
    """Indices into `facts`."""
    place: str
    story: bytes
    """Equal for the questions of one story, which are kept in one split."""

    @cached_property
    def words(self) -> list[str]:
        """Of the facts and the question, each with its mark."""
        told = (word for fact in self.facts for word in (*fact.words, "."))
        return [*told, *self.asked.words, "?"]

    @property
    def key(self) -> bytes:
        return " ".join(self.words).encode()

    @property
    def length(self) -> int:
        return len(self.facts)

    @property
    def size(self) -> int:
        return len(self.words)

    scored = 1


def read_questions(lines: Iterable[PlacedLine]) -> Iterator[Question]:
    for story in _stories(lines):
        facts = list[Statement]()
        key = "\n".join(text.partition("?")[0] for _, text in story).encode()
        for number, (place, text) in enumerate(story, start=1):
            # Without tabs, as a person types it, a question ends at its mark.
            before, mark, rest = text.partition("\t" if "\t" in text else "?")
            before = (before + mark).strip()
            statement = Statement(number, before, within_limit(_words(before), place))
            if not mark:
                facts.append(statement)
                continue
            if not facts:
                raise InputError(f"{place}: a question comes before any fact")
            answer, _, numbers = (
                rest.partition("\t") if mark == "\t" else rest.strip().partition(" ")
            )
            places = {str(fact.number): index for index, fact in enumerate(facts)}
            if wrong := [n for n in numbers.split() if n not in places]:
                raise InputError(f"{place}: {wrong[0]!r} is not the number of an earlier fact")
            supporting = tuple(places[n] for n in numbers.split())
            yield Question(tuple(facts), statement, answer.strip().lower(), supporting, place, key)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s.,;:!?]+", unicodedata.normalize("NFC", text).lower())


def _stories(lines: Iterable[PlacedLine]) -> Iterator[list[PlacedLine]]:
    """Yield each line without its number. A story begins at 1."""
    story: list[PlacedLine] = []
    for place, text in lines:
        if not text.strip():
            continue
        if not (match := _LINE.fullmatch(text.rstrip())):
            raise InputError(f"{place}: expected a number and a sentence, not {text[:40]!r}")
        if int(match[1]) == 1 and story:
            yield story
            story = []
        if int(match[1]) != len(story) + 1:
            raise InputError(f"{place}: expected the number {len(story) + 1} or 1, not {match[1]}")
        if len(story) == MAX_LENGTH:
            raise InputError(f"{place}: the story is longer than the limit of {MAX_LENGTH:,} lines")
        story.append((place, match[2]))
    if story:
        yield story
