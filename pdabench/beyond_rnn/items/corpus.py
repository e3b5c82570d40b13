"""The DataModule of a task on real text. Its items keep their words, and `spec` the vocabulary."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pdabench.beyond_rnn.items import splitting
from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.config.schema import Config
from pdabench.config.sections import MAX_LENGTH
from pdabench.data.files import MAX_TEXT_BYTES
from pdabench.data.tables import PlacedLine
from pdabench.errors import InputError
from pdabench.util.text import corpus_lines, open_bytes


class CorpusDataModule(ItemDataModule):
    """A DataModule whose items are read from the files under `data.path`."""

    needs: ClassVar[str]
    """What `data.path` must name."""

    @abstractmethod
    def read(self, files: Sequence[Path]) -> list[Any]:
        """Return the items of one split's files."""

    def make_splits(self) -> dict[str, list[Any]]:
        if self.config.data.path is None:
            raise InputError(f"data.path: the task {self.config.task} needs {self.needs}")
        splits = splitting.given_splits(self.config, self.read)
        return self.completed(splits)

    def completed(self, splits: dict[str, list[Any]]) -> dict[str, list[Any]]:
        """Return all three splits, cutting those that the files lack from `train`."""
        return splitting.completed(splits, self.config.data_seed)

    def make_other_test(self, other: Config) -> list[Any]:
        items = splitting.within_lengths(self.read(self.tested_files(other)), other.data)
        return self.without_seen_items(items, other)


def lines_in(file: Path) -> Iterator[PlacedLine]:
    """Return the lines of a text file, each with its place for error messages."""
    with open_bytes(file) as stream:
        return corpus_lines(stream, str(file), MAX_TEXT_BYTES)


def blocks_of(lines: Iterable[PlacedLine]) -> Iterator[list[PlacedLine]]:
    """Yield the lines between blank ones."""
    block: list[PlacedLine] = []
    for line in lines:
        if line[1].strip():
            block.append(line)
        elif block:
            yield block
            block = []
    if block:
        yield block


def within_limit(words: Iterable[str], place: str) -> tuple[str, ...]:
    """Return a sentence's words, and refuse a sentence that is too long."""
    if len(words := tuple(words)) > MAX_LENGTH:
        raise InputError(f"{place}: longer than the limit of {MAX_LENGTH:,} words")
    return words


def commonest(values: Iterable[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]
