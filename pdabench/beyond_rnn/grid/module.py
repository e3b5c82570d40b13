"""A multi-dimensional RNN, and a CNN to set it against."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pdabench.beyond_rnn.grid.batches import by_image, targets_of, warped
from pdabench.beyond_rnn.grid.networks import CNN, Scanner
from pdabench.beyond_rnn.items.batches import LOSS, SCORED, ItemBatch
from pdabench.beyond_rnn.items.data import ItemDataModule
from pdabench.beyond_rnn.items.module import ItemModule
from pdabench.metrics.ratios import Ratio, Sums
from pdabench.runs import result
from pdabench.runs.result import Record

_WIDEST_SHOWN = 64


class GridModule(ItemModule):
    def build_system(self, system: str, width: int) -> nn.Module:
        sizes = self.spec["shape"][-1], len(self.spec["classes"])
        return (Scanner if system == "mdrnn" else CNN)(self.config, *sizes, width)

    def _logits(self, network: nn.Module, batch: ItemBatch) -> Tensor:
        pixels = batch.tensor(np.array([image.pixels for image in batch.items], float))
        return network((pixels - self.spec["mean"]) / self.spec["spread"])

    def losses(self, batch: ItemBatch, system: str) -> Tensor:
        logits = self._logits(self.model[system], batch)
        return by_image(cross_entropy(logits, targets_of(batch, self.spec), reduction="none"))

    def ratios(self, system: str) -> dict[str, Ratio]:
        names = ("error", "warped_error")
        return {f"{system}_{name}": Ratio(name, SCORED) for name in names}

    def sums(self, batch: ItemBatch, system: str, is_test: bool) -> Sums:
        logits, targets = self._logits(self.model[system], batch), targets_of(batch, self.spec)
        sums = {
            LOSS: by_image(cross_entropy(logits, targets, reduction="none")),
            "error": by_image(logits.argmax(1) != targets),
        }
        if is_test:
            sums["warped_error"] = self.sums(warped(batch, self.config), system, False)["error"]
        return sums

    def outputs(self, batch: ItemBatch, system: str) -> list[Record]:
        chances, best = self._logits(self.model[system], batch).softmax(1).max(1)
        labels = np.array(self.spec["classes"])[best.cpu().numpy()].tolist()
        if self.config.grid.goal == "segment":
            return [{system: mask} for mask in labels]
        return [
            {system: label, f"{system}_probability": chance}
            for label, chance in zip(labels, chances.tolist(), strict=True)
        ]

    @torch.no_grad()
    def examples(self, data: ItemDataModule) -> list[result.Example]:
        phase = self.phase
        *sides, _ = self.spec["shape"]
        if len(sides) != 2 or max(sides) > _WIDEST_SHOWN or phase != self.config.phases[0]:
            return []
        (batch,) = data.in_batches(data.splits["test"][:1])
        pictures: dict[str, Any] = {}
        for name, shown in (("image", batch), ("warped", warped(batch, self.config))):
            grey = shown.items[0].pixels.mean(-1)
            pictures[name] = (grey - grey.min()) / (np.ptp(grey) or 1)
        if self.config.grid.goal == "segment":
            network = self.model[phase].to("cpu", torch.get_default_dtype()).eval()
            masks = {
                "labels": targets_of(batch, self.spec),
                phase: self._logits(network, batch).argmax(1),
            }
            highest = len(self.spec["classes"]) - 1
            pictures |= {name: mask[0].numpy() / highest for name, mask in masks.items()}
        rounded = {name: p.astype(float).round(2).tolist() for name, p in pictures.items()}
        return [result.Example(pictures=rounded)]
