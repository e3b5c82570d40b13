"""Progress on standard error: a bar in a terminal, and a line for each epoch."""

from types import TracebackType
from typing import Any

from lightning.pytorch import Callback, Trainer
from rich import progress as bars
from rich.console import Console

from pdabench.config.schema import Config
from pdabench.training.progress import Progress


class Display(Callback):
    def __init__(self, config: Config, enabled: bool) -> None:
        self._config = config
        enabled = enabled and config.trainer.enable_progress_bar
        self._console = Console(stderr=True, quiet=not enabled, markup=False, highlight=False)
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("{task.fields[loss]}"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not (enabled and self._console.is_terminal),
        )
        self._task = self._bar.add_task("preparing", total=None, loss="")

    def __enter__(self) -> "Display":
        self._bar.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def busy(self, description: str) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(description, total=None, loss="")

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        label = self._label(pl_module.phase, trainer.current_epoch + 1)
        self._bar.reset(self._task, total=trainer.num_training_batches, description=label, loss="")

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        batches, loss_sums = batch_idx + 1, pl_module.loss_sums
        if self._bar.disable:
            return
        self._bar.update(self._task, completed=batches)
        # Reading the loss waits for the device, so it is not done at every step.
        if batches % self._config.trainer.log_every_n_steps == 0:
            self._bar.update(
                self._task, loss=f"loss {float(sum(loss_sums.values())) / batches:.4f}"
            )

    def end_epoch(self, progress: Progress) -> None:
        row = progress.history[-1]
        split = "val" if "val/loss" in row else "test_epoch"
        names = [key.partition("/")[2] for key in row if key.startswith(f"{split}/")]
        metrics = (name for name in names if not name.endswith("loss"))
        shown = ["loss", *self._config.definition.headline_metrics(metrics)]
        scores = (f"{name} {row[f'{split}/{name}']:.4f}" for name in shown)
        best = " *" if progress.best_epoch == row["epoch"] else ""
        self.say(
            f"{self._label(row['phase_name'], progress.epochs)}  "
            f"{progress.timings[-1]['seconds']:.1f} s  "
            f"{self._config.model.select_on}: {'  '.join(scores)}{best}"
        )

    def _label(self, phase: str, epoch: int) -> str:
        if self._config.model.schedule == "wsd":
            return f"{phase} {epoch}"
        return f"{phase} {epoch}/{self._config.trainer.max_epochs}"
