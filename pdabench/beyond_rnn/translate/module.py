"""The two translation systems."""

from functools import cached_property

from torch import Tensor, nn

from pdabench.beyond_rnn.encoder_decoder import AttentionDecoder
from pdabench.beyond_rnn.items.batches import LOSS, ItemBatch
from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.beyond_rnn.items.module import ItemModule
from pdabench.beyond_rnn.transduce.memory import check_pairs_fit
from pdabench.beyond_rnn.translate.data import UNKNOWN
from pdabench.beyond_rnn.translate.grid import GridDecoder
from pdabench.beyond_rnn.translate.scoring import SCORES, Scorer
from pdabench.metrics.ratios import Score, Sums
from pdabench.runs.result import Record


class TranslateModule(ItemModule):
    def build_system(self, system: str, width: int) -> nn.Module:
        kind = AttentionDecoder if system == "attention" else GridDecoder
        sizes = len(self.spec["inputs"]), len(self.spec["outputs"])
        return kind(*sizes, width, self.settings.layers, self.config.translate.dropout)

    def check_data(self, data: ItemDataModule) -> None:
        if "grid_lstm" in self.config.phases:
            # Each block keeps its gates, their activations and what it passes on.
            check_pairs_fit(data, "grid_lstm", 24 * self.width * 2 * self.settings.layers)

    @cached_property
    def _codes(self) -> dict[str, dict[str, int]]:
        """Without the end's, so that a text which spells it is an unknown word."""
        sides = {"source": self.spec["inputs"], "target": self.spec["outputs"]}
        return {side: {w: n for n, w in enumerate(words) if n} for side, words in sides.items()}

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.config.translate, self.spec["outputs"])

    def _coded(self, batch: ItemBatch, side: str) -> tuple[Tensor, Tensor]:
        rows = (getattr(pair, side) for pair in batch.items)
        return batch.coded(rows, self._codes[side], UNKNOWN), batch.lengths(side)

    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        sides = (*self._coded(batch, "source"), *self._coded(batch, "target"))
        return self.model[system].losses(*sides)

    def ratios(self, system: str) -> dict[str, Score]:
        return {f"{system}_{name}": score for name, score in SCORES.items()}

    def sums(self, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        outputs = self._translate(batch, system, self.config.translate.beam if is_test else 1)
        return {LOSS: self.losses(batch, system)} | self._scorer.sums(batch, outputs)

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        outputs = self._translate(batch, system, self.config.translate.beam)
        return [{system: self._scorer.text(output)} for output in outputs]

    def _translate(self, batch: ItemBatch, system: str, beam: int) -> list[list[str]]:
        source, lengths = self._coded(batch, "source")
        # One odd pair can make the ratio huge, so the longest output of training bounds it too.
        most = (2 * self.spec["growth"] * lengths).minimum(
            2 * (self.spec["longest_output"] + lengths)
        )
        found = self.model[system].search(source, lengths, most, beam)
        return [[self.spec["outputs"][code] for code in codes] for codes in found]
