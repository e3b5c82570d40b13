"""The two taggers, with their scores."""

from torch import Tensor, nn

from pdabench.beyond_rnn.entities.data import SCORES, entity_sums
from pdabench.beyond_rnn.entities.networks import Chunker, CRFTagger
from pdabench.beyond_rnn.entities.tags import tags_of
from pdabench.beyond_rnn.items.batches import LOSS, ItemBatch
from pdabench.beyond_rnn.items.module import ItemModule
from pdabench.metrics.ratios import Ratio, Sums
from pdabench.runs.result import Record


class EntitiesModule(ItemModule):
    def build_system(self, system: str, width: int) -> nn.Module:
        kind = CRFTagger if system == "crf" else Chunker
        return kind(self.spec, self.config.entities, width, self.settings.layers)

    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        return self.model[system](batch.items)

    def ratios(self, system: str) -> dict[str, Ratio]:
        return {f"{system}_{name}": ratio for name, ratio in SCORES.items()}

    def sums(self, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        found = self.model[system].find(batch.items)
        return {LOSS: self.losses(batch, system)} | entity_sums(batch, found)

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        found = zip(batch.items, self.model[system].find(batch.items), strict=True)
        return [{system: tags_of(entities, sentence.length)} for sentence, entities in found]
