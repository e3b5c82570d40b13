"""Sentences with their trees, from a treebank, a PCFG or SCAN, and the unigram baseline."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from pdabench.beyond_rnn.items import splitting
from pdabench.beyond_rnn.items.batches import ItemBatch
from pdabench.beyond_rnn.items.corpus import commonest
from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.beyond_rnn.parse import trees
from pdabench.beyond_rnn.parse.clusters import brown_clusters
from pdabench.beyond_rnn.parse.grammars import PCFG, scan_trees
from pdabench.beyond_rnn.parse.treebank import read_trees
from pdabench.config.schema import Config
from pdabench.config.sections import MAX_LENGTH
from pdabench.data.files import MAX_TEXT_BYTES
from pdabench.data.splits import NAMES
from pdabench.errors import InputError, Notes, warn
from pdabench.formal.strings import Array
from pdabench.metrics.ratios import Sums
from pdabench.util.text import read_document, read_lines

_UNKNOWN = 0
_DRAWS_THAT_SHOW_TAGS = 2_000
_DRAWS_THAT_LIST = 20_000
_FEW_TREES = 3


@dataclass(frozen=True)
class TreeExample:
    text: tuple[str, ...]
    tree: trees.Tree = trees.Tree("", ())  # noqa: RUF009 - a tuple
    place: str = "data.file"
    words: Any = None
    actions: Any = ()

    @classmethod
    def of(cls, tree: trees.Tree, place: str = "data.file") -> "TreeExample":
        return cls(tuple(tree.words()), tree, place)

    @property
    def key(self) -> bytes:
        return " ".join(self.text).encode()

    @property
    def length(self) -> int:
        return len(self.text)

    @property
    def size(self) -> int:
        return len(self.actions)

    @property
    def scored(self) -> int:
        """The end counts as a word in both perplexities."""
        return len(self.text) + 1


class ParseDataModule(ItemDataModule):
    item_type = TreeExample
    kept_properties = (*ItemDataModule.kept_properties, "_tagging")

    @cached_property
    def _given(self) -> dict[str, list[TreeExample]]:
        """The splits of `data.path`, before the missing ones are cut."""
        return splitting.given_splits(self.config, self.files_of(self.config), _read)

    @cached_property
    def _grammar(self) -> PCFG:
        return PCFG(Path(self.config.data.file or ""))

    @cached_property
    def _sentences(self) -> dict[str, list[TreeExample]]:
        config = self.config
        if config.data.file is not None:
            return _drawn_splits(self._grammar, config)
        if config.data.path is not None:
            return splitting.completed(self._given, config.data_seed)
        fitting = splitting.within_lengths(list(map(TreeExample.of, scan_trees())), config.data)
        return splitting.completed({"train": fitting}, config.data_seed)

    @cached_property
    def _tagging(self) -> tuple[bool, str]:
        """Whether tags are dropped, and a note where the trees disagree. No seed changes it."""
        data, choice = self.config.data, self.config.parse.tags
        if data.path is not None:
            sample = self._given["train"]
        elif data.file is not None:
            drawer = _drawer(self._grammar, self.config, np.random.default_rng(0))
            sample = [drawer() for _ in range(_DRAWS_THAT_SHOW_TAGS)]
        else:
            return choice == "drop", ""
        odd = [sentence for sentence in sample if not trees.is_tagged(sentence.tree)]
        if choice != "auto" or len(odd) in (0, len(sample)):
            return choice == "drop" or (choice == "auto" and not odd), ""
        drops = len(odd) <= max(_FEW_TREES, len(sample) / 10) and len(odd) < len(sample) / 2
        return drops, (
            f"parse.tags: auto {'drops' if drops else 'keeps'} the part-of-speech tags, since "
            f"{len(sample) - len(odd):,} of {len(sample):,} trees have one on every word. "
            f"The first that does not is at {Path(odd[0].place).name}."
        )

    def cautions(self) -> Notes:
        return super().cautions() | ({"tags": self._tagging[1]} if self._tagging[1] else {})

    def _tree(self, sentence: TreeExample) -> trees.Tree:
        return trees.without_tags(sentence.tree) if self._tagging[0] else sentence.tree

    @cached_property
    def spec(self) -> dict[str, Any]:
        train, own = self._sentences["train"], self.config.parse
        counts = Counter(word for sentence in train for word in sentence.text)
        words = ["", *sorted(word for word, count in counts.items() if count >= own.min_count)]
        codes = {word: code for code, word in enumerate(words)}
        coded = [_coded(sentence.text, codes) for sentence in train]
        count = min(own.clusters or round(math.sqrt(len(words))), len(words))
        every = (self._tree(sentence) for part in self._sentences.values() for sentence in part)
        return {
            "words": words,
            "classes": brown_clusters(coded, len(words), count),
            "labels": sorted({node.label for tree in every for node in tree.nodes()}),
            "root": commonest(sentence.tree.label for sentence in train),
        }

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.spec["words"])}

    def _encoded(self, sentences: Iterable[TreeExample]) -> list[TreeExample]:
        labels, most, encoded = self.spec["labels"], self.config.parse.max_open, []
        for sentence in sentences:
            tree = self._tree(sentence)
            if new := {node.label for node in tree.nodes()} - set(labels):
                raise InputError(f"{sentence.place}: the run has no label {min(new)!r}")
            if tree.height() > most:
                raise InputError(f"{sentence.place}: a tree is deeper than parse.max_open, {most}")
            actions, words = (
                np.array(trees.actions_of(tree, labels)),
                _coded(sentence.text, self._codes),
            )
            encoded.append(replace(sentence, words=words, actions=actions))
        return encoded

    def make_splits(self) -> dict[str, list[TreeExample]]:
        return {name: self._encoded(part) for name, part in self._sentences.items()}

    def make_other_test(self, other: Config) -> list[TreeExample]:
        if other.data.file is not None:
            given = _draw(self._grammar, other, "test")
        elif other.data.path is not None:
            given = splitting.within_lengths(_read(self.tested_files(other)), other.data)
        else:
            given = splitting.within_lengths(list(map(TreeExample.of, scan_trees())), other.data)
        return self.without_own_training(self._encoded(given), other)

    def notes(self) -> Notes:
        words = np.concatenate([sentence.words for sentence in self.splits["test"]])
        unknown = np.count_nonzero(words == _UNKNOWN)
        note = (
            f"Perplexities count the unknown test words as one word: {unknown:,} of {len(words):,}."
        )
        return super().notes() | ({"unknown_words": note} if unknown else {})

    def reference_sums(self, reference: str, batch: ItemBatch) -> Sums:
        if reference != "baseline":
            return {}
        costs = self._unigram_costs
        return {"surprisal": torch.tensor([costs[s.words].sum() + costs[-1] for s in batch.items])}

    @cached_property
    def _unigram_costs(self) -> Array:
        """The last is the end's."""
        train = self.splits["train"]
        counts = np.bincount(np.concatenate([s.words for s in train]), minlength=len(self._codes))
        smoothed = np.append(counts, len(train)) + 0.5
        return -np.log(smoothed / smoothed.sum())

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[ItemBatch]:
        sentences = []
        for number, line in enumerate(read_lines(stream, name), start=1):
            if len(text := tuple(line.split())) > MAX_LENGTH:
                raise InputError(f"{name}:{number}: longer than the limit of {MAX_LENGTH:,} words")
            sentences += [TreeExample(text, words=_coded(text, self._codes))] if text else []
        if new := {word for sentence in sentences for word in sentence.text} - self._codes.keys():
            warn(f"{name}: the run does not know {', '.join(map(repr, sorted(new)[:5]))}")
        return self.in_batches(sentences, [{"words": list(one.text)} for one in sentences])


def _coded(text: Sequence[str], codes: dict[str, int]) -> Array:
    return np.array([codes.get(word, _UNKNOWN) for word in text])


def _read(files: Sequence[Path]) -> list[TreeExample]:
    sentences = []
    for file in files:
        try:
            read = read_trees(read_document(file, MAX_TEXT_BYTES), str(file))
        except InputError as error:
            if not (suffixes := {other.suffix for other in files} - {file.suffix}):
                raise
            pattern = file.with_name(f"*{min(suffixes)}")
            raise InputError(
                f"{error}. To read only some files, use a pattern: '{pattern}'"
            ) from None
        sentences += [TreeExample.of(tree, place) for place, tree in read]
    return sentences


def _drawn_splits(grammar: PCFG, config: Config) -> dict[str, list[TreeExample]]:
    try:
        return {name: _draw(grammar, config, name) for name in NAMES}
    except splitting.TooFewExamplesError:
        drawer = _drawer(grammar, config, splitting.rng_of(config, "train"))
        distinct = list({s.key: s for s in (drawer() for _ in range(_DRAWS_THAT_LIST))}.values())
        warn(f"the grammar gives only {len(distinct):,} sentences, so all are used, split 80/10/10")
        return splitting.completed({"train": distinct}, config.data_seed)


def _drawer(grammar: PCFG, config: Config, rng: np.random.Generator) -> Callable[[], TreeExample]:
    lengths = config.data.min_length or 1, config.data.max_length or MAX_LENGTH
    return lambda: TreeExample.of(grammar.draw(*lengths, config.parse.max_open, rng))


def _draw(grammar: PCFG, config: Config, split: str) -> list[TreeExample]:
    drawer = _drawer(grammar, config, splitting.rng_of(config, split))
    return splitting.draw(config, split, repeat(drawer))
