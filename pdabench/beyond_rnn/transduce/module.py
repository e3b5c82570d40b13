"""Graves's transducer, and its two halves as systems of their own."""

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor, nn

from pdabench.beyond_rnn.items.batches import ITEMS, LOSS, ItemBatch
from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.beyond_rnn.items.module import ItemModule
from pdabench.beyond_rnn.transduce import networks, pairs, search
from pdabench.beyond_rnn.transduce.memory import check_pairs_fit
from pdabench.metrics.ratios import IN_BITS, Ratio, Sums
from pdabench.runs.result import Record

_HYPOTHESES_AT_ONCE = 1_024


class TransduceModule(ItemModule):
    @property
    def _features(self) -> int:
        return networks.EMBEDDING if self.spec["inputs"] else pairs.FRAME_SIZE

    def check_data(self, data: ItemDataModule) -> None:
        if "transducer" in self.config.phases:
            check_pairs_fit(data, "transducer", 2 * len(self.spec["outputs"]))

    def backbone_input_size(self) -> int:
        return self._features

    def build_system(self, system: str, width: int) -> nn.Module:
        tokens, classes = len(self.spec["inputs"]), len(self.spec["outputs"])
        if system == "prediction":
            return networks.Prediction(classes, width, classes)
        kind = networks.Transducer if system == "transducer" else networks.Transcription
        return kind(self.config, tokens, self._features, width, classes)

    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        wanted = batch.padded("target"), batch.lengths("target")
        if system == "prediction":
            return self.model[system].losses(*wanted)
        score = self.model[system].losses if system == "transducer" else networks.ctc_losses
        return score(*self._transcribe(batch, system), *wanted)

    def ratios(self, system: str) -> dict[str, Ratio]:
        own = {
            "error_rate": Ratio("edits", "symbols"),
            "log_loss": Ratio(LOSS, "fitted_symbols", IN_BITS),
            "exact_match": Ratio("exact", ITEMS),
        }
        own |= {"unfit": Ratio("unfit", ITEMS)} if system == "ctc" else {}
        return {f"{system}_{name}": ratio for name, ratio in own.items()}

    def sums(self, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        targets, symbols = [pair.target.tolist() for pair in batch.items], batch.lengths("target")
        edits = batch.tensor(
            list(map(Levenshtein.distance, self._decode(batch, system, is_test), targets))
        )
        fits = batch.column("fits_ctc") if system == "ctc" else torch.ones_like(symbols)
        return {
            LOSS: self.losses(batch, system),
            "edits": edits,
            "exact": edits == 0,
            "unfit": 1 - fits,
            "symbols": symbols,
            "fitted_symbols": symbols * fits,
        }

    def _decode(self, batch: ItemBatch, system: str, wide: bool) -> list[list[int]]:
        if system == "prediction":
            # It has no input, so it guesses each symbol from the true ones before.
            guesses = self.model[system](batch.padded("target"))[..., 1:].argmax(-1) + 1
            return [
                row[: len(p.target)] for row, p in zip(guesses.tolist(), batch.items, strict=True)
            ]
        f, lengths = self._transcribe(batch, system)
        if system == "ctc":
            return search.best_path(f, lengths)
        most, beam = 2 * self.spec["growth"] * lengths, self.config.transduce.beam
        if beam == 1 or not wide:
            return search.greedy(self.model[system], f, lengths, most)
        rows = max(1, _HYPOTHESES_AT_ONCE // beam)
        parts = zip(f.split(rows), lengths.split(rows), most.split(rows), strict=True)
        return [
            best for part in parts for best in search.beam_search(self.model[system], *part, beam)
        ]

    def _transcribe(self, batch: ItemBatch, system: str) -> tuple[Tensor, Tensor]:
        network = self.model[system].transcription if system == "transducer" else self.model[system]
        lengths = batch.lengths("source")
        return network(batch.padded("source"), lengths), lengths

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        if system == "prediction":
            return super().outputs(batch, system)
        separator = " " if self.config.transduce.output_units == "words" else ""
        return [
            {system: separator.join(self.spec["outputs"][code] for code in codes)}
            for codes in self._decode(batch, system, True)
        ]
