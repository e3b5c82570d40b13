"""Sentences with their entities, the scorer, and its baseline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from pdabench.beyond_rnn.entities import files
from pdabench.beyond_rnn.entities.files import TaggedSentence
from pdabench.beyond_rnn.entities.tags import Entity
from pdabench.beyond_rnn.items.batches import ItemBatch
from pdabench.beyond_rnn.items.corpus import CorpusDataModule, commonest, lines_in
from pdabench.beyond_rnn.words import word_spec
from pdabench.config.schema import Config
from pdabench.data.files import MAX_TEXT_BYTES
from pdabench.errors import InputError, Notes
from pdabench.metrics.ratios import Ratio, Sums
from pdabench.util.text import corpus_lines

SCORES = {
    "f1": Ratio("matched", "both", 2),
    "precision": Ratio("matched", "found"),
    "recall": Ratio("matched", "true"),
}


def entity_sums(batch: ItemBatch, found: Iterable[Sequence[Entity]]) -> Sums:
    pairs = zip(found, (sentence.entities for sentence in batch.items), strict=True)
    rows = batch.tensor([(len({*ours} & {*true}), len(ours), len(true)) for ours, true in pairs])
    sums = dict(zip(("matched", "found", "true"), rows.unbind(1), strict=True))
    return sums | {"both": sums["found"] + sums["true"]}


class EntitiesDataModule(CorpusDataModule):
    item_type = TaggedSentence
    needs = "sentences in CoNLL's columns"

    def read(self, paths: Sequence[Path]) -> list[TaggedSentence]:
        own = self.config.entities
        return [one for path in paths for one in files.read_sentences(lines_in(path), own)]

    def make_splits(self) -> dict[str, list[TaggedSentence]]:
        splits = super().make_splits()
        every = iter(self._with_vectors([one for part in splits.values() for one in part]))
        return {name: [next(every) for _ in part] for name, part in splits.items()}

    def make_other_test(self, other: Config) -> list[TaggedSentence]:
        return self._with_vectors(super().make_other_test(other))

    def _with_vectors(self, sentences: list[TaggedSentence]) -> list[TaggedSentence]:
        """Give each word its own vector, or that of its lower case, or else zeros."""
        if (path := self.config.entities.vectors) is None:
            return sentences
        words = {word for sentence in sentences for word in sentence.words}
        known, size = files.read_vectors(Path(path), words | set(map(str.lower, words)))
        missing = np.zeros(size, np.float32)
        vectors = {word: known.get(word, known.get(word.lower(), missing)) for word in words}
        return [replace(s, vectors=np.stack([vectors[w] for w in s.words])) for s in sentences]

    @cached_property
    def spec(self) -> dict[str, Any]:
        train = self.own_splits["train"]
        return word_spec(sentence.words for sentence in train) | {
            "types": sorted({entity.type for one in train for entity in one.entities}),
            "vector_size": 0 if train[0].vectors is None else train[0].vectors.shape[1],
        }

    def prepare(self) -> None:
        if not self.spec["types"]:
            raise InputError(
                "data.path: the training sentences have no entities. If their tags are not in the "
                "last column, name the word's and the tag's with entities.columns."
            )
        super().prepare()

    def notes(self) -> Notes:
        test, notes = self.splits["test"], super().notes()
        names = [one.words[start:end] for one in test for start, end, _ in one.entities]
        seen = sum(name in self._types_by_name for name in names)
        notes["seen_entities"] = (
            f"{seen:,} of the {len(names):,} test entities occur in training. "
            "The baseline looks them up there."
        )
        if self.spec["vector_size"]:
            has_vector = np.concatenate([sentence.vectors.any(1) for sentence in test])
            notes["vectors"] = f"{has_vector.mean():.1%} of the test's words have a vector."
        return notes

    @cached_property
    def _types_by_name(self) -> dict[tuple[str, ...], str]:
        types = defaultdict(list)
        for sentence in self.splits["train"]:
            for start, end, kind in sentence.entities:
                types[sentence.words[start:end]].append(kind)
        return {name: commonest(own) for name, own in types.items()}

    def reference_sums(self, reference: str, batch: ItemBatch) -> Sums:
        if reference != "baseline":
            return {}
        longest = max(map(len, self._types_by_name), default=0)
        return entity_sums(batch, (list(self._looked_up(s.words, longest)) for s in batch.items))

    def _looked_up(self, words: tuple[str, ...], longest: int) -> Iterator[Entity]:
        """Yield from left to right the longest names that training has."""
        start = 0
        while start < len(words):
            ends = range(min(len(words), start + longest), start, -1)
            end = next((end for end in ends if words[start:end] in self._types_by_name), None)
            if end is not None:
                yield Entity(start, end, self._types_by_name[words[start:end]])
            start = end or start + 1

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[ItemBatch]:
        lines = list(corpus_lines(stream, name, MAX_TEXT_BYTES))
        sentences = self._with_vectors(files.read_untagged(lines, self.config.entities))
        return self.in_batches(sentences, [{"words": list(one.words)} for one in sentences])
