"""Reads and writes CoNLL-U. A sentence keeps its lines, so that all else is written as it came."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from conllu.exceptions import ParseException
from conllu.models import Token
from conllu.parser import DEFAULT_FIELD_PARSERS, DEFAULT_FIELDS, parse_line

from pdabench.beyond_rnn.items.corpus import blocks_of, within_limit
from pdabench.data.tables import PlacedLine, unquoted
from pdabench.errors import InputError, warn

ID, HEAD, DEPREL, DEPS = 0, 6, 7, 8
_NUMBER = re.compile("[0-9]{1,9}")
_FIELD_PARSERS = {"id": DEFAULT_FIELD_PARSERS["id"]}
_MOST_FAULTY = 0.1


@dataclass(frozen=True)
class ParsedSentence:
    lines: tuple[str, ...]
    words: tuple[str, ...]
    upos: tuple[str, ...]
    xpos: tuple[str, ...]
    heads: tuple[int, ...] = ()
    """For each word, the number of its head, from 1; or 0 for the root."""
    relations: tuple[str, ...] = ()

    @property
    def key(self) -> bytes:
        return "\t".join(self.words).encode()

    @property
    def length(self) -> int:
        return len(self.words)

    size = scored = length


class _NoTreeError(InputError):
    """The heads of a sentence do not form one tree."""


def read_treebank(lines: Iterable[PlacedLine], with_trees: bool = True) -> list[ParsedSentence]:
    """Read a file's sentences. A few whose heads form no tree are left out, with a warning."""
    sentences, faults = [], []
    for block in blocks_of(lines):
        try:
            sentences += _sentence_in(block, with_trees)
        except _NoTreeError as fault:
            faults.append(fault)
    if len(faults) > _MOST_FAULTY * (len(sentences) + len(faults)):
        raise InputError(f"{faults[0]}. Sentences with such a fault: {len(faults):,}.")
    if faults:
        warn(f"{faults[0]}. Sentences that are left out for such a fault: {len(faults):,}.")
    return sentences


def _sentence_in(block: Sequence[PlacedLine], with_trees: bool) -> list[ParsedSentence]:
    """Return the block's sentence, or nothing if it holds only comments."""
    texts = tuple(_without_spreadsheet_marks(text) for _, text in block)
    rows = zip((place for place, _ in block), texts, strict=True)
    tokens = [(place, _token(place, text)) for place, text in rows if text[0] != "#"]
    # The ID of a multiword token or of an empty node is a tuple.
    words = [(place, token) for place, token in tokens if not isinstance(token["id"], tuple)]
    for number, (place, token) in enumerate(words, start=1):
        if token["id"] != number:
            blank = " Is a blank line missing above it?" if token["id"] == 1 else ""
            raise InputError(f"{place}: expected the ID {number}, not '{token['id']}'.{blank}")
    if not words:
        return []
    forms, upos, xpos, relations = (
        tuple(token[name] or "_" for _, token in words)
        for name in ("form", "upos", "xpos", "deprel")
    )
    tree = (_heads(words), relations) if with_trees else ((), ())
    return [ParsedSentence(texts, within_limit(forms, words[0][0]), upos, xpos, *tree)]


def _without_spreadsheet_marks(text: str) -> str:
    """Undo a spreadsheet's tabs after a comment, and its doubled quotes within a cell."""
    cells = text.strip(" \t").split("\t")
    is_quoted = all(cell[:1] == '"' for cell in cells) or re.search(r'(^|\t)"[^\t]*""[^\t]*"', text)
    return "\t".join(map(unquoted, cells)) if is_quoted else text


def _token(place: str, text: str) -> Token:
    # The library would also cut a cell at two spaces, and passes over missing columns.
    line = "\t".join(re.sub(" +", " ", cell) for cell in _cells(place, text))
    try:
        return parse_line(line, DEFAULT_FIELDS[:DEPS], _FIELD_PARSERS)
    except ParseException as error:
        raise InputError(f"{place}: {error}") from None


def sentence_of(words: Sequence[str]) -> ParsedSentence:
    blanks = ("_",) * len(words)
    rows = (f"{number}\t{word}" + "\t_" * 8 for number, word in enumerate(words, start=1))
    return ParsedSentence((f"# text = {' '.join(words)}", *rows), tuple(words), blanks, blanks)


def written(sentence: ParsedSentence, heads: Sequence[int], relations: Sequence[str]) -> str:
    """Return the sentence as CoNLL-U, with this tree in place of any that it had."""
    lines, arcs = [], zip(heads, relations, strict=True)
    for line in sentence.lines:
        cells = [line] if line[0] == "#" else _cells("", line)
        if _NUMBER.fullmatch(cells[ID]):
            head, relation = next(arcs)
            cells[HEAD], cells[DEPREL], cells[DEPS] = str(head), relation, "_"
        lines.append("\t".join(cells))
    return "\n".join(lines) + "\n"


def _cells(place: str, text: str) -> list[str]:
    if len(cells := [cell.strip(" ") for cell in text.strip(" \t").split("\t")]) != len(
        DEFAULT_FIELDS
    ):
        raise InputError(
            f"{place}: expected the 10 columns of CoNLL-U, with tabs between, not {len(cells)}"
        )
    return cells


def _heads(words: Sequence[tuple[str, Token]]) -> tuple[int, ...]:
    heads = [0]
    for place, token in words:
        head = token["head"]
        if not _NUMBER.fullmatch(head) or int(head) > len(words):
            raise _NoTreeError(f"{place}: HEAD must be from 0 to {len(words)}, not {head!r}")
        if int(head) == 0 and 0 in heads[1:]:
            raise _NoTreeError(f"{place}: a second word has the HEAD 0, and a tree has one root")
        heads.append(int(head))
    reaches_root = {0}
    for word in range(1, len(heads)):
        path: dict[int, None] = {}
        while word not in reaches_root:
            if word in path:
                cycle = " → ".join(map(str, [*list(path)[list(path).index(word) :], word]))
                raise _NoTreeError(f"{words[word - 1][0]}: the heads form a cycle: {cycle}")
            path[word], word = None, heads[word]
        reaches_root |= path.keys()
    return tuple(heads[1:])
