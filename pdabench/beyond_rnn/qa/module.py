"""The systems that answer questions, with their scores."""

from functools import cached_property

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from pdabench.beyond_rnn.items.batches import ITEMS, LOSS, ItemBatch
from pdabench.beyond_rnn.items.module import ItemModule
from pdabench.beyond_rnn.qa import networks
from pdabench.beyond_rnn.qa.networks import FIRST_WORD, NO_FACT, UNKNOWN, Answers, Stories
from pdabench.metrics.ratios import Ratio, Sums
from pdabench.runs.result import Record


class QAModule(ItemModule):
    def build_system(self, system: str, width: int) -> nn.Module:
        spec, own = self.spec, self.config.qa
        sizes = FIRST_WORD + len(spec["words"]), len(spec["answers"]), width
        if system == "lstm":
            return networks.Reader(*sizes, self.settings.layers)
        if own.supporting_facts:
            return networks.MemoryNetwork(*sizes, spec["most_supporting"])
        return networks.EndToEndMemoryNetwork(*sizes, own.hops, spec["most_facts"])

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.spec["words"], FIRST_WORD)}

    @cached_property
    def _classes(self) -> dict[str, int]:
        return {answer: code for code, answer in enumerate(self.spec["answers"])}

    def _stories(self, batch: ItemBatch) -> Stories:
        told = (fact.words for question in batch.items for fact in question.facts)
        facts = batch.coded(told, self._codes, UNKNOWN).split([one.length for one in batch.items])
        asked = batch.coded((one.asked.words for one in batch.items), self._codes, UNKNOWN)
        return Stories(pad_sequence(list(facts), batch_first=True), batch.column("length"), asked)

    def _answer(self, batch: ItemBatch, system: str) -> Answers:
        if system != "lstm":
            return self.model[system](self._stories(batch))
        words = batch.coded((question.words for question in batch.items), self._codes, UNKNOWN)
        return Answers(self.model[system](words, batch.column("size")), words[:, :0])

    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        """Return each question's loss.

        An answer that training lacks is always wrong, and has none.
        """
        answers = batch.tensor([self._classes.get(one.answer, -1) for one in batch.items])
        if system == "lstm":
            scores = self._answer(batch, system).scores
            return cross_entropy(scores, answers, reduction="none", ignore_index=-1)
        facts = batch.joined([np.array(one.supporting, np.int64) for one in batch.items], NO_FACT)
        losses = self.model[system].losses(self._stories(batch), answers.clamp(min=0), facts)
        return losses * (answers >= 0)

    def ratios(self, system: str) -> dict[str, Ratio]:
        return {f"{system}_accuracy": Ratio("right", ITEMS)}

    def sums(self, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        given = zip(batch.items, self.outputs(batch, system), strict=True)
        right = [record[system] == question.answer for question, record in given]
        return {LOSS: self.losses(batch, system), "right": batch.tensor(right)}

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        (scores, facts), records = self._answer(batch, system), []
        for one, best, read in zip(
            batch.items, scores.argmax(1).tolist(), facts.tolist(), strict=True
        ):
            used = [f"{one.facts[n].number} {one.facts[n].text}" for n in read if n != NO_FACT]
            shown = {} if system == "lstm" else {"facts": used}
            records.append({system: self.spec["answers"][best], **shown})
        return records
