"""The random numbers restart at each epoch and test, so that resuming changes nothing."""

from lightning.pytorch import Callback, LightningModule, Trainer

from pdabench.data.base_datamodule import TRAINING_STREAM
from pdabench.util.randomness import seed_generators

_TESTING_STREAM = 2


class Seeding(Callback):
    def __init__(self, seed: int, phase: int) -> None:
        self._seed, self._phase = seed, phase

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, rank = trainer.current_epoch, trainer.global_rank
        seed_generators(self._seed, TRAINING_STREAM, self._phase, epoch, rank)

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        seed_generators(self._seed, _TESTING_STREAM, self._phase, trainer.global_rank)
