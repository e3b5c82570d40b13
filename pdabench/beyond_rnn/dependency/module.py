"""The Stack LSTM parser, with its scores."""

from torch import Tensor, nn

from pdabench.beyond_rnn.dependency.data import Tree, attachment_sums
from pdabench.beyond_rnn.dependency.network import StackLSTMParser
from pdabench.beyond_rnn.dependency.treebank import written
from pdabench.beyond_rnn.items.batches import LOSS, SCORED, ItemBatch
from pdabench.beyond_rnn.items.module import ItemModule
from pdabench.metrics.ratios import Ratio, Sums
from pdabench.runs.result import Record


class DependencyModule(ItemModule):
    def build_system(self, system: str, width: int) -> nn.Module:
        return StackLSTMParser(self.spec, self.config.dependency, width, self.settings.layers)

    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        return self.model[system](batch.items)

    def ratios(self, system: str) -> dict[str, Ratio]:
        return {
            f"{system}_uas": Ratio("attached", SCORED),
            f"{system}_las": Ratio("labelled", SCORED),
        }

    def sums(self, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        return {LOSS: self.losses(batch, system)} | attachment_sums(
            batch, self._parse(batch, system)
        )

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        return [
            {"heads": heads, "relations": relations, "conllu": written(sentence, heads, relations)}
            for sentence, (heads, relations) in zip(
                batch.items, self._parse(batch, system), strict=True
            )
        ]

    def _parse(self, batch: ItemBatch, system: str) -> list[Tree]:
        return [(done.heads, done.relations) for done in self.model[system].parse(batch.items)]
