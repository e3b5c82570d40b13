"""Questions about stories, and the baseline."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from pdabench.beyond_rnn.items import splitting
from pdabench.beyond_rnn.items.batches import ItemBatch
from pdabench.beyond_rnn.items.corpus import CorpusDataModule, commonest, lines_in
from pdabench.beyond_rnn.qa.babi import Question, read_questions
from pdabench.data.files import MAX_TEXT_BYTES
from pdabench.errors import InputError
from pdabench.metrics.ratios import Sums
from pdabench.util.text import corpus_lines


class QADataModule(CorpusDataModule):
    item_type = Question
    needs = "stories in bAbI's format"

    def read(self, files: Sequence[Path]) -> list[Question]:
        questions = [question for file in files for question in read_questions(lines_in(file))]
        for question in questions:
            if not question.answer:
                raise InputError(f"{question.place}: the question has no answer")
        return questions

    def completed(self, given: dict[str, list[Question]]) -> dict[str, list[Question]]:
        return splitting.completed(given, self.config.data_seed, lambda question: question.story)

    def make_splits(self) -> dict[str, list[Question]]:
        splits, own = super().make_splits(), self.config.qa
        needs_facts = own.supporting_facts and "memory_network" in own.systems
        for question in splits["train"] + splits["val"] if needs_facts else ():
            if not question.supporting:
                raise InputError(
                    f"{question.place}: the question has no supporting facts. To train without "
                    "them, set qa.supporting_facts to false."
                )
        return splits

    @cached_property
    def spec(self) -> dict[str, Any]:
        train = self.own_splits["train"]
        return {
            "words": sorted({word for question in train for word in question.words}),
            "answers": sorted({question.answer for question in train}),
            "most_facts": max(question.length for question in train),
            "most_supporting": max(len(question.supporting) for question in train),
        }

    @cached_property
    def _commonest_answer(self) -> str:
        return commonest(question.answer for question in self.splits["train"])

    def reference_sums(self, reference: str, batch: ItemBatch) -> Sums:
        right = [question.answer == self._commonest_answer for question in batch.items]
        return {"right": batch.tensor(right)} if reference == "baseline" else {}

    def read_input(self, stream: IO[bytes], name: str) -> Iterator[ItemBatch]:
        questions = list(read_questions(corpus_lines(stream, name, MAX_TEXT_BYTES)))
        if not questions:
            raise InputError(f"{name} has no question, such as: 3 Where is Mary?")
        return self.in_batches(questions, [{"question": one.asked.text} for one in questions])
