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
    needs: ClassVar[str]
    """What `data.path` must name."""

    @abstractmethod
    def read(self, files: Sequence[Path]) -> list[Any]:
        """Return the items of one split's files."""

    def make_splits(self) -> dict[str, list[Any]]:
        if self.config.data.path is None:
            raise InputError(f"data.path: the task {self.config.task} needs {self.needs}")
        given = splitting.given_splits(self.config, self.files_of(self.config), self.read)
        return self.completed(given)

    def completed(self, given: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return splitting.completed(given, self.config.data_seed)

    def make_other_test(self, other: Config) -> list[Any]:
        items = splitting.within_lengths(self.read(self.tested_files(other)), other.data)
        return self.without_own_training(items, other)


def lines_in(file: Path) -> Iterator[PlacedLine]:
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
    if len(words := tuple(words)) > MAX_LENGTH:
        raise InputError(f"{place}: longer than the limit of {MAX_LENGTH:,} words")
    return words


def commonest(values: Iterable[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]
