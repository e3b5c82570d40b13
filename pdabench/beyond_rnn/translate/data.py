"""Pairs of sentences, their two vocabularies, and the baseline."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from pdabench.beyond_rnn.items import splitting
from pdabench.beyond_rnn.items.batches import ItemBatch, hash_of
from pdabench.beyond_rnn.items.corpus import CorpusDataModule, commonest
from pdabench.beyond_rnn.transduce import pairs
from pdabench.beyond_rnn.transduce.files import input_of_cell, rows_of
from pdabench.beyond_rnn.transduce.pairs import Pair
from pdabench.beyond_rnn.translate import files
from pdabench.beyond_rnn.translate.scoring import Scorer
from pdabench.config.schema import Config
from pdabench.data.files import MAX_TEXT_BYTES, refuse_rivals
from pdabench.data.splits import rarest_tenth
from pdabench.errors import Notes
from pdabench.metrics.ratios import Sums
from pdabench.util.text import corpus_lines

UNKNOWN = 1
_SPECIAL_WORDS = ("<end>", "<unk>")


class TranslateDataModule(CorpusDataModule):
    item_type = Pair

    def read(self, paths: Sequence[Path]) -> list[Pair]:
        return files.read_translations(paths, self.config.translate)

    def make_splits(self) -> dict[str, list[Pair]]:
        if (path := self.config.data.path) is None:
            scan = splitting.within_lengths(pairs.scan_pairs(), self.config.data)
            return self.completed({"train": scan})
        found = self.files_of(self.config)
        if not files.are_parallel(found.get("train", ())):
            refuse_rivals(path, {split: [f.name for f in own] for split, own in found.items()})
        return super().make_splits()

    def completed(self, given: dict[str, list[Pair]]) -> dict[str, list[Pair]]:
        """Cut missing splits.

        Repeated pairs stay in training: SCAN's split for `jump` rests on one.
        """
        if given.keys() == {"train", "test"} and (train := given["train"]):
            hashes = np.array(
                [hash_of(pair.key, self.config.data_seed) for pair in train], np.uint64
            )
            is_held_out = rarest_tenth(hashes)
            parts = {"train": ~is_held_out, "val": is_held_out}
            given = given | {n: [train[row] for row in np.flatnonzero(p)] for n, p in parts.items()}
        return super().completed(given)

    def make_other_test(self, other: Config) -> list[Pair]:
        if other.data.path is not None:
            return super().make_other_test(other)
        scan = splitting.within_lengths(pairs.scan_pairs(), other.data)
        return self.without_own_training(scan, other)

    @cached_property
    def spec(self) -> dict[str, Any]:
        train = self.own_splits["train"]
        return {
            "inputs": self._vocabulary(pair.source for pair in train),
            "outputs": self._vocabulary(pair.target for pair in train),
            "growth": max(math.ceil(len(pair.target) / len(pair.source)) for pair in train),
            "longest_output": max(len(pair.target) for pair in train),
        }

    def _vocabulary(self, sentences: Iterable[Sequence[str]]) -> list[str]:
        own, counts = self.config.translate, Counter(word for one in sentences for word in one)
        words = sorted(counts.keys() - _SPECIAL_WORDS, key=lambda word: (-counts[word], word))
        return [
            *_SPECIAL_WORDS,
            *(w for w in words[: own.vocabulary] if counts[w] >= own.min_count),
        ]

    def notes(self) -> Notes:
        known, words = set(self.spec["inputs"]), [w for p in self.splits["test"] for w in p.source]
        notes = {"bleu": f"BLEU is sacrebleu's, with the signature {self._scorer.signature}."}
        if unknown := sum(word not in known for word in words):
            notes["unknown_inputs"] = (
                f"{unknown:,} of the test's {len(words):,} inputs are unknown."
            )
        return super().notes() | notes

    def reference_sums(self, reference: str, batch: ItemBatch) -> Sums:
        outputs = [self._commonest_output] * len(batch.items)
        return self._scorer.sums(batch, outputs) if reference == "baseline" else {}

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.config.translate, self.spec["outputs"])

    @cached_property
    def _commonest_output(self) -> tuple[str, ...]:
        return commonest(pair.target for pair in self.splits["train"])

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[ItemBatch]:
        own, lines = self.config.translate, corpus_lines(stream, name, MAX_TEXT_BYTES)
        rows = rows_of(list(lines), own.columns)
        given = [Pair(input_of_cell(cells[0], own, place), ()) for place, cells in rows]
        return self.in_batches(given, [{"input": list(pair.source)} for pair in given])
