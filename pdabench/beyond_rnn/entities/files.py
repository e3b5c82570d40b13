"""Reads CoNLL's columns, and word vectors."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pdabench.beyond_rnn.entities.columns import refuse_nested_tags, tag_columns
from pdabench.beyond_rnn.entities.config import EntitiesConfig
from pdabench.beyond_rnn.entities.tags import TAG, Entity, check_scheme, entities_of
from pdabench.beyond_rnn.items.corpus import within_limit
from pdabench.data.tables import PlacedLine
from pdabench.errors import InputError
from pdabench.formal.strings import Array
from pdabench.util.text import open_bytes, read_lines, unpacking


@dataclass(frozen=True)
class TaggedSentence:
    words: tuple[str, ...]
    entities: Sequence[Entity] = ()
    vectors: Array | None = field(default=None, compare=False)

    @property
    def key(self) -> bytes:
        return "\t".join(self.words).encode()

    @property
    def length(self) -> int:
        return len(self.words)

    size = scored = length


def read_sentences(lines: Iterable[PlacedLine], config: EntitiesConfig) -> list[TaggedSentence]:
    blocks, word_at, tag_at = tag_columns(list(lines), config.columns)
    sentences, tagged = [], []
    for rows in blocks:
        for place, cells in rows:
            if len(cells) < max(2, word_at + 1, tag_at + 1) or not cells[word_at]:
                raise InputError(
                    f"{place}: expected a word and its tag, not {' '.join(cells)[:40]!r}"
                )
            if len(cells) != len(rows[0][1]):
                raise InputError(
                    f"{place}: it has {len(cells)} columns, and the line above {len(rows[0][1])}"
                )
            if not TAG.fullmatch(cells[tag_at]):
                raise InputError(
                    f"{place}: {cells[tag_at][:40]!r} is no tag such as O, B-PER or I-PER. If the "
                    "tags are in another column, set entities.columns."
                )
        tagged.append([(place, cells[tag_at]) for place, cells in rows])
        words = within_limit((cells[word_at] for _, cells in rows), rows[0][0])
        sentences.append(TaggedSentence(words, entities_of(tag for _, tag in tagged[-1])))
    if not config.columns and tag_at == -1:
        refuse_nested_tags(blocks)
    if not config.lenient:
        check_scheme(tagged)
    return sentences


def read_untagged(lines: Sequence[PlacedLine], config: EntitiesConfig) -> list[TaggedSentence]:
    """Read columns if each line has one word or ends in a tag, and else a sentence a line."""
    blocks, word_at, tag_at = tag_columns(lines, config.columns)
    least = max(2, word_at + 1, tag_at + 1)
    rows = [cells for block in blocks for _, cells in block]
    if all(len(cells) == 1 for cells in rows):
        word_at = 0
    elif not all(len(cells) >= least and TAG.fullmatch(cells[tag_at]) for cells in rows):
        return [
            TaggedSentence(within_limit(text.split(), at)) for at, text in lines if text.strip()
        ]
    return [
        TaggedSentence(within_limit((c[word_at] for _, c in block), block[0][0]))
        for block in blocks
    ]


def read_vectors(path: Path, wanted: Collection[str]) -> tuple[dict[str, Array], int]:
    """Return those of the wanted words that the file has, and their size.

    It is read as a stream.
    """
    vectors, size = dict[str, Array](), 0
    with open_bytes(path) as file, unpacking(file, str(path)) as stream:
        for number, line in enumerate(read_lines(stream, str(path)), start=1):
            if not line.strip() or (size and line.split(None, 1)[0] not in wanted):
                continue
            cells = line.split()
            # word2vec begins with the number of words and their size.
            if not size and len(cells) == 2 and all(map(str.isdecimal, cells)):
                size = int(cells[1])
                continue
            size = size or len(cells) - 1
            # GloVe has a few words with a space in them.
            if len(cells) > size + 1 and _numbers(cells[1:]) is None:
                continue
            if (vector := _numbers(cells[1:])) is None or len(vector) != size or not size:
                raise InputError(f"{path}:{number}: expected a word and {size or 'some'} numbers")
            vectors.setdefault(cells[0], vector)
    if not size:
        raise InputError(f"entities.vectors: {path} has no vectors")
    return vectors, size


def _numbers(cells: Sequence[str]) -> Array | None:
    try:
        numbers = np.array(cells, np.float32)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None
