"""Reads pairs from SCAN's files, from tables, or from two parallel text files."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from pdabench.beyond_rnn.items.corpus import lines_in
from pdabench.beyond_rnn.transduce import files as pair_files
from pdabench.beyond_rnn.transduce.pairs import Pair
from pdabench.beyond_rnn.translate.config import TranslateConfig
from pdabench.data.files import refuse_names_of_files, words_of
from pdabench.errors import InputError, warn

_SOURCE_MARKS = {"src", "source", "sources", "in", "input", "inputs"}


def read_translations(files: Sequence[Path], config: TranslateConfig) -> list[Pair]:
    if are_parallel(files):
        texts = {file: [text for _, text in lines_in(file)] for file in files}
        for file, lines in texts.items():
            refuse_names_of_files((f"{file}:{n}", line.strip()) for n, line in enumerate(lines, 1))
        pairs = _parallel_pairs(texts, config)
        pair_files.refuse_whole_sentences_as_words(pairs, config, "translate")
        return pairs
    pairs = pair_files.read_pairs(files, config, "translate")
    for pair in pairs:
        if not pair.target:
            raise InputError(f"{pair.place}: the output is empty. If this is a title, remove it.")
    return pairs


def are_parallel(files: Sequence[Path]) -> bool:
    """Return whether they are two files, in each of which most lines are no pair."""
    return len(files) == 2 and not any(pair_files.is_a_table([*lines_in(file)]) for file in files)


def _parallel_pairs(texts: dict[Path, list[str]], config: TranslateConfig) -> list[Pair]:
    source, target = _in_order(list(texts), config.source)
    inputs, outputs = (_without_blank_end(texts[file]) for file in (source, target))
    if len(inputs) != len(outputs):
        raise InputError(
            f"{source} has {len(inputs):,} lines and {target} has {len(outputs):,}, so they are "
            "not parallel"
        )
    pairs, halves = [], []
    for number, lines in enumerate(zip(inputs, outputs, strict=True), start=1):
        given, wanted = (unicodedata.normalize("NFC", line.strip()) for line in lines)
        if given and wanted:
            units = pair_files.units_of(given, config.input_units, place := f"{source}:{number}")
            written = pair_files.units_of(wanted, config.output_units, f"{target}:{number}")
            pairs.append(Pair(units, written, place=place))
        elif given or wanted:
            halves.append(f"{target if given else source}:{number}")
    if halves:
        warn(f"{len(halves):,} pairs with an empty side are left out. The first is at {halves[0]}.")
    return pairs


def _without_blank_end(lines: list[str]) -> list[str]:
    return lines[: max((n for n, line in enumerate(lines, start=1) if line.strip()), default=0)]


def _in_order(files: Sequence[Path], mark: str | None) -> Sequence[Path]:
    """Put the source first: by `mark`, by a name such as train.src, or as in train.de-en.de."""
    names = [words_of("/".join(file.parts[-2:])) for file in files]
    marks = [_only_in(own, other) for own, other in (names, names[::-1])]
    for order, (ours, theirs) in ((files, marks), (files[::-1], marks[::-1])):
        if mark is not None:
            is_source = set(words_of(mark)) <= ours
        else:
            directions = [pair for pair in pairwise(names[0]) if {*pair} == ours | theirs]
            is_source = bool(ours & _SOURCE_MARKS) or any(d[0] in ours for d in directions[:1])
        if is_source:
            return order
    choices = " or ".join(sorted(marks[0] | marks[1]))
    raise InputError(
        f"translate.source: which of {files[0].name} and {files[1].name} is the source? "
        f"Set it to {choices}."
    )


def _only_in(ours: list[str], theirs: list[str]) -> set[str]:
    return {word for word in ours if ours.count(word) > theirs.count(word)}
