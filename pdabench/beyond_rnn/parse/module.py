"""Dyer et al.'s two RNNGs, Vinyals et al.'s parser, and an LSTM language model."""

import numpy as np
from torch import Tensor, nn

from pdabench.beyond_rnn.encoder_decoder import AttentionDecoder
from pdabench.beyond_rnn.items.batches import ITEMS, LOSS, SCORED, ItemBatch
from pdabench.beyond_rnn.items.module import ItemModule
from pdabench.beyond_rnn.parse import linear, trees
from pdabench.beyond_rnn.parse.importance import importance_sample
from pdabench.beyond_rnn.parse.rnng import NO_ACTION, RNNG
from pdabench.beyond_rnn.parse.words import LanguageModel
from pdabench.metrics.ratios import Ratio, Sums
from pdabench.runs.result import Record

# Far more than a treebank has for a word.
_MOST_SYMBOLS_A_WORD = 10


class ParseModule(ItemModule):
    def build_system(self, system: str, width: int) -> nn.Module:
        config, classes = self.config, self.spec["classes"]
        if system == "lstm":
            return LanguageModel(classes, width, config.model.layers, config.parse.dropout)
        if system == "seq2seq":
            sizes = len(classes), linear.classes_for(len(self.spec["labels"]))
            return AttentionDecoder(*sizes, width, config.model.layers, config.parse.dropout)
        return RNNG(config, classes, len(self.spec["labels"]), width, system == "generative")

    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        if system == "seq2seq":
            rows = [np.array(linear.linearised(one.actions.tolist())) for one in batch.items]
            source = batch.padded("words"), batch.column("length")
            return self.model[system].losses(*source, batch.joined(rows), batch.column("size"))
        gold = () if system == "lstm" else (batch.padded("actions", NO_ACTION),)
        return self.model[system](batch.padded("words"), batch.column("length"), *gold)

    def ratios(self, system: str) -> dict[str, Ratio]:
        parsing = {"f1": Ratio("matched", "brackets", 2), "exact_match": Ratio("exact", ITEMS)}
        modelling = {"perplexity": Ratio("surprisal", SCORED, is_exponent=True)}
        own = {"discriminative": parsing, "generative": parsing | modelling, "lstm": modelling}
        own["seq2seq"] = parsing | {"malformed": Ratio("malformed", ITEMS)}
        return {f"{system}_{name}": ratio for name, ratio in own[system].items()}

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
            logs, parses = self._parse(batch, system)
            sums["surprisal"] = -logs
        ours = list(map(trees.brackets_of, parses))
        golds = [sentence.actions.tolist() for sentence in batch.items]
        both = list(zip(ours, map(trees.brackets_of, golds), strict=True))
        return sums | {
            "matched": batch.tensor([(found & gold).total() for found, gold in both]),
            "brackets": batch.tensor([found.total() + gold.total() for found, gold in both]),
            "exact": batch.tensor(
                [found == gold for found, gold in zip(parses, golds, strict=True)]
            ),
        }

    def _parse(self, batch: ItemBatch, system: str) -> tuple[Tensor, list[list[int]]]:
        """Return log p(tree | words), or the generative model's log p(words), and the actions."""
        given, own = (batch.padded("words"), batch.column("length")), self.config.parse
        proposer = self.model["discriminative"]
        if system == "generative":
            return importance_sample(
                self.model[system], proposer, *given, own.samples, own.flattening
            )
        actions, logs = proposer.parse(*given)
        return logs, [[action for action in row if action != NO_ACTION] for row in actions.tolist()]

    def _translate(self, batch: ItemBatch, beam: int) -> tuple[list[list[int]], list[bool]]:
        """Return each sentence's actions, and whether they had to be repaired."""
        lengths, root = batch.column("length"), self.spec["labels"].index(self.spec["root"])
        most = _MOST_SYMBOLS_A_WORD * (lengths + 1)
        found = self.model["seq2seq"].search(batch.padded("words"), lengths, most, beam)
        parses = [linear.repaired(f, n, root) for f, n in zip(found, lengths.tolist(), strict=True)]
        return parses, [linear.linearised(p) != f for p, f in zip(parses, found, strict=True)]

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        if system == "lstm":
            return [{"lstm_log_p": -loss} for loss in self.losses(batch, system).tolist()]
        if system == "seq2seq":
            parses, were_repaired = self._translate(batch, self.config.parse.beam)
            extras: list[Record] = [{"seq2seq_repaired": flag} for flag in were_repaired]
        else:
            logs, parses = self._parse(batch, system)
            is_generative = system == "generative"
            extras = [{"generative_log_p": log} if is_generative else {} for log in logs.tolist()]
        return [
            {system: str(trees.tree_of(parse, list(sentence.text), self.spec["labels"])), **extra}
            for sentence, parse, extra in zip(batch.items, parses, extras, strict=True)
        ]
