"""Dyer et al.'s two RNNGs, Vinyals et al.'s parser, and an LSTM language model."""

import numpy as np
from torch import Tensor, nn

from pdabench.beyond_rnn.encoder_decoder import AttentionDecoder
from pdabench.beyond_rnn.items.batches import ITEMS, LOSS, SCORED, ItemBatch
from pdabench.beyond_rnn.items.module import ItemModule
from pdabench.beyond_rnn.parse.networks import (
    NO_ACTION,
    RNNG,
    LanguageModel,
    importance_sample,
    without_padding,
)
from pdabench.beyond_rnn.parse.trees import (
    brackets_of,
    linear_classes,
    linearised,
    repaired,
    tree_of,
)
from pdabench.metrics.ratios import Ratio, Sums
from pdabench.runs.result import Record

# Far more than a treebank has for a word.
_MOST_SYMBOLS_A_WORD = 10


class ParseModule(ItemModule):
    """Trains each parser and the language model, and scores brackets and perplexity."""

    def build_system(self, system: str, width: int) -> nn.Module:
        config, classes = self.config, self.spec["classes"]
        if system == "lstm":
            return LanguageModel(classes, width, config.model.layers, config.parse.dropout)
        if system == "seq2seq":
            sizes = len(classes), linear_classes(len(self.spec["labels"]))
            return AttentionDecoder(*sizes, width, config.model.layers, config.parse.dropout)
        return RNNG(config, classes, len(self.spec["labels"]), width, system == "generative")

    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        if system == "seq2seq":
            rows = [np.array(linearised(sentence.actions.tolist())) for sentence in batch.items]
            source = batch.padded("words"), batch.column("length")
            return self.model[system].losses(*source, batch.joined(rows), batch.column("size"))
        gold = () if system == "lstm" else (batch.padded("actions", NO_ACTION),)
        return self.model[system](batch.padded("words"), batch.column("length"), *gold)

    def ratios(self, system: str) -> dict[str, Ratio]:
        parsing = {"f1": Ratio("matched", "brackets", 2), "exact_match": Ratio("exact", ITEMS)}
        modelling = {"perplexity": Ratio("surprisal", SCORED, is_exponent=True)}
        by_system = {
            "discriminative": parsing,
            "generative": parsing | modelling,
            "lstm": modelling,
            "seq2seq": parsing | {"malformed": Ratio("malformed", ITEMS)},
        }
        return {f"{system}_{name}": ratio for name, ratio in by_system[system].items()}

    def sums(self, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        sums = {LOSS: self.losses(batch, system)}
        if system == "lstm":
            return sums | {"surprisal": sums[LOSS]}
        if system == "generative" and not is_test:
            return sums
        if system == "seq2seq":
            parses, were_repaired = self._translate(batch, self.config.parse.beam if is_test else 1)
            sums["malformed"] = batch.tensor(were_repaired)
        else:
            log_probs, parses = self._parse(batch, system)
            sums["surprisal"] = -log_probs
        brackets = list(map(brackets_of, parses))
        golds = [sentence.actions.tolist() for sentence in batch.items]
        pairs = list(zip(brackets, map(brackets_of, golds), strict=True))
        return sums | {
            "matched": batch.tensor([(predicted & gold).total() for predicted, gold in pairs]),
            "brackets": batch.tensor(
                [predicted.total() + gold.total() for predicted, gold in pairs]
            ),
            "exact": batch.tensor(
                [predicted == gold for predicted, gold in zip(parses, golds, strict=True)]
            ),
        }

    def _parse(self, batch: ItemBatch, system: str) -> tuple[Tensor, list[list[int]]]:
        """Return log p(tree | words), or the generative model's log p(words), and the actions."""
        inputs, config = (batch.padded("words"), batch.column("length")), self.config.parse
        proposer = self.model["discriminative"]
        if system == "generative":
            return importance_sample(
                self.model[system], proposer, *inputs, config.samples, config.flattening
            )
        actions, log_probs = proposer.parse(*inputs)
        return log_probs, list(map(without_padding, actions.tolist()))

    def _translate(self, batch: ItemBatch, beam: int) -> tuple[list[list[int]], list[bool]]:
        """Return each sentence's actions, and whether they had to be repaired."""
        lengths = batch.column("length")
        root = self.spec["labels"].index(self.spec["root"])
        max_lengths = _MOST_SYMBOLS_A_WORD * (lengths + 1)
        sequences = self.model["seq2seq"].search(batch.padded("words"), lengths, max_lengths, beam)
        parses = [
            repaired(symbols, length, root)
            for symbols, length in zip(sequences, lengths.tolist(), strict=True)
        ]
        return parses, [
            linearised(parse) != symbols for parse, symbols in zip(parses, sequences, strict=True)
        ]

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        if system == "lstm":
            return [{"lstm_log_p": -loss} for loss in self.losses(batch, system).tolist()]
        if system == "seq2seq":
            parses, were_repaired = self._translate(batch, self.config.parse.beam)
            extras: list[Record] = [{"seq2seq_repaired": flag} for flag in were_repaired]
        else:
            log_probs, parses = self._parse(batch, system)
            is_generative = system == "generative"
            extras = [
                {"generative_log_p": log_p} if is_generative else {} for log_p in log_probs.tolist()
            ]
        return [
            {system: str(tree_of(parse, list(sentence.text), self.spec["labels"])), **extra}
            for sentence, parse, extra in zip(batch.items, parses, extras, strict=True)
        ]
