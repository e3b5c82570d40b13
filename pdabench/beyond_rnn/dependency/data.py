"""Sentences with their dependency trees, the attachment scores, and their baseline."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from pdabench.beyond_rnn.dependency.treebank import ParsedSentence, read_treebank, sentence_of
from pdabench.beyond_rnn.items.batches import ItemBatch
from pdabench.beyond_rnn.items.corpus import CorpusDataModule, commonest, lines_in, within_limit
from pdabench.beyond_rnn.words import word_spec
from pdabench.data.files import MAX_TEXT_BYTES
from pdabench.errors import InputError, Notes
from pdabench.metrics.ratios import Sums
from pdabench.util.text import corpus_lines

Tree = tuple[Sequence[int], Sequence[str]]
"""Each word's head and relation."""


def attachment_sums(batch: ItemBatch, trees: Iterable[Tree]) -> Sums:
    """Count right heads and relations as in CoNLL 2018: with punctuation, and without subtypes."""
    rows = []
    for sentence, tree in zip(batch.items, trees, strict=True):
        arcs = zip(sentence.heads, sentence.relations, *tree, strict=True)
        attached = [(gold, ours) for head, gold, own, ours in arcs if head == own]
        labelled = sum(gold.split(":")[0] == ours.split(":")[0] for gold, ours in attached)
        rows.append((len(attached), labelled))
    return dict(zip(("attached", "labelled"), batch.tensor(rows).unbind(1), strict=True))


class DependencyDataModule(CorpusDataModule):
    item_type = ParsedSentence
    needs = "a treebank in CoNLL-U"

    def read(self, files: Sequence[Path]) -> list[ParsedSentence]:
        return [one for file in files for one in self._tagged(read_treebank(lines_in(file)), file)]

    def _tagged(self, given: Iterable[ParsedSentence], name: object) -> list[ParsedSentence]:
        sentences, column = list(given), self.config.dependency.tags
        if (
            column != "none"
            and sentences
            and all({*getattr(s, column)} == {"_"} for s in sentences)
        ):
            raise InputError(f"{name} has no {column.upper()}, which dependency.tags asks for")
        return sentences

    @cached_property
    def spec(self) -> dict[str, Any]:
        train, column = self.own_splits["train"], self.config.dependency.tags
        arcs = {(h == 0, r) for one in train for h, r in zip(one.heads, one.relations, strict=True)}
        return word_spec(sentence.words for sentence in train) | {
            "tags": sorted({tag for sentence in train for tag in getattr(sentence, column, ())}),
            "relations": sorted(name for is_root, name in arcs if not is_root) or ["dep"],
            "root_relations": sorted(name for is_root, name in arcs if is_root),
        }

    def notes(self) -> Notes:
        column, (step, _) = self.config.dependency.tags, self._neighbour
        seen = "and no other column" if column == "none" else f"and their gold {column.upper()}"
        side = "next" if step > 0 else "previous"
        return super().notes() | {
            "gold_columns": f"The parser sees the gold sentences and words (FORM), {seen}.",
            "neighbour": f"The baseline attaches each word to the {side} one.",
        }

    @cached_property
    def _neighbour(self) -> tuple[int, str]:
        """The side on which more training words have their head, and its commonest relation."""
        arcs = [
            (head - word, relation)
            for one in self.splits["train"]
            for word, (head, relation) in enumerate(zip(one.heads, one.relations, strict=True), 1)
            if head and abs(head - word) == 1
        ] or [(1, "dep")]
        step = commonest(side for side, _ in arcs)
        return step, commonest(relation for side, relation in arcs if side == step)

    def reference_sums(self, reference: str, batch: ItemBatch) -> Sums:
        if reference != "baseline":
            return {}
        (step, relation), root, trees = self._neighbour, self.spec["root_relations"][0], []
        for sentence in batch.items:
            heads = [
                (word + step) % (sentence.length + 1) for word in range(1, sentence.length + 1)
            ]
            trees.append((heads, [relation if head else root for head in heads]))
        return attachment_sums(batch, trees)

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[ItemBatch]:
        """Read CoNLL-U, or if it has no tabs a sentence on each line."""
        lines = list(corpus_lines(stream, name, MAX_TEXT_BYTES))
        if any("\t" in text.strip() for _, text in lines):
            given: Iterable[ParsedSentence] = read_treebank(lines, with_trees=False)
        else:
            given = (sentence_of(within_limit(t.split(), at)) for at, t in lines if t.strip())
        sentences = self._tagged(given, name)
        return self.in_batches(sentences, [{"words": list(one.words)} for one in sentences])
