"""Dyer et al.'s two RNNGs, and an LSTM language model."""

from torch import Tensor, nn

from pdabench.tasks.items.batches import ITEMS, LOSS, SCORED, ItemBatch
from pdabench.tasks.items.module import ItemModule
from pdabench.tasks.module import Record
from pdabench.tasks.parse import trees
from pdabench.tasks.parse.importance import importance_sample
from pdabench.tasks.parse.rnng import NO_ACTION, RNNG
from pdabench.tasks.parse.words import LanguageModel
from pdabench.tasks.ratios import Ratio, Sums


class ParseModule(ItemModule):
    def build_system(self, system: str, width: int) -> nn.Module:
        config, classes = self.config, self.spec["classes"]
        if system == "lstm":
            return LanguageModel(classes, width, config.model.layers, config.parse.dropout)
        return RNNG(config, classes, len(self.spec["labels"]), width, system == "generative")

    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        gold = () if system == "lstm" else (batch.padded("actions", NO_ACTION),)
        return self.model[system](batch.padded("words"), batch.column("length"), *gold)

    def ratios(self, system: str) -> dict[str, Ratio]:
        parsing = {"f1": Ratio("matched", "brackets", 2), "exact_match": Ratio("exact", ITEMS)}
        modelling = {"perplexity": Ratio("surprisal", SCORED, is_exponent=True)}
        own = {"discriminative": parsing, "generative": parsing | modelling, "lstm": modelling}
        return {f"{system}_{name}": ratio for name, ratio in own[system].items()}

    def sums(self, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        sums = {LOSS: self.losses(batch, system)}
        if system == "lstm":
            return sums | {"surprisal": sums[LOSS]}
        if system == "generative" and not is_test:
            return sums
        logs, parses = self._parse(batch, system)
        ours = list(map(trees.brackets_of, parses))
        golds = [sentence.actions.tolist() for sentence in batch.items]
        both = list(zip(ours, map(trees.brackets_of, golds), strict=True))
        return sums | {
            "surprisal": -logs,
            "matched": batch.tensor([(found & gold).total() for found, gold in both]),
            "brackets": batch.tensor([found.total() + gold.total() for found, gold in both]),
            "exact": batch.tensor(
                [found == gold for found, gold in zip(parses, golds, strict=True)]
            ),
        }

    def _parse(self, batch: ItemBatch, system: str) -> tuple[Tensor, list[list[int]]]:
        """With log p(tree | words), or for the generative model log p(words)."""
        given, own = (batch.padded("words"), batch.column("length")), self.config.parse
        proposer = self.model["discriminative"]
        if system == "generative":
            return importance_sample(
                self.model[system], proposer, *given, own.samples, own.flattening
            )
        actions, logs = proposer.parse(*given)
        return logs, [[action for action in row if action != NO_ACTION] for row in actions.tolist()]

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        if system == "lstm":
            return [{"lstm_log_p": -loss} for loss in self.losses(batch, system).tolist()]
        (logs, parses), records = self._parse(batch, system), []
        for sentence, parse, log_p in zip(batch.items, parses, logs.tolist(), strict=True):
            tree = trees.tree_of(parse, list(sentence.text), self.spec["labels"])
            extra = {"generative_log_p": log_p} if system == "generative" else {}
            records.append({system: str(tree), **extra})
        return records
