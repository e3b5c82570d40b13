"""Optimizers and schedules, against torch's own, under `fit` and under a stock Trainer."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import SMALL, assert_same_run, fit_small, fit_tiny, stop_at_rename, tiny
from hypothesis import given
from hypothesis import strategies as st
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch.optim import lr_scheduler

from pdabench import InputError, OracleModule, PDADataModule
from pdabench.config.sections import ModelConfig
from pdabench.errors import PdabenchWarning
from pdabench.training.optimizer import Schedule, Validated

RECIPE = {"model__optimizer": "adamw", "model__weight_decay": 0.1, "model__warmup": 0.3}


def optimizer():
    return torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 0.1)


def rates_of(scheduler, steps):
    rates = []
    for _ in range(steps):
        rates.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.optimizer.step()
        scheduler.step()
    return rates


def logged_rates(folder):
    rows = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [json.loads(row)["train/lr"] for row in rows]


def torchs_cosine(optimizer, warmup, steps):
    rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1)
    fall = lr_scheduler.CosineAnnealingLR(optimizer, steps - warmup)
    return lr_scheduler.SequentialLR(optimizer, [rise, fall], [warmup])


def test_a_warm_up_and_a_cosine_equal_torchs():
    ours = Schedule(optimizer(), ModelConfig(schedule="cosine", warmup=0.1), 50)
    assert rates_of(ours, 50) == pytest.approx(rates_of(torchs_cosine(optimizer(), 5, 50), 50))


@given(st.lists(st.integers(0, 5), max_size=20), st.integers(1, 3))
def test_a_plateau_equals_torchs(losses, patience):
    ours = Schedule(optimizer(), ModelConfig(schedule="plateau", plateau_patience=patience), 99)
    theirs = lr_scheduler.ReduceLROnPlateau(optimizer(), "min", 0.5, patience - 1, 0, eps=0)
    for loss in losses:
        ours.note_validation(Validated(loss))
        theirs.step(loss)
        assert rates_of(ours, 2) == theirs.get_last_lr() * 2


def test_no_plateau_is_counted_during_the_warm_up():
    ours = Schedule(optimizer(), ModelConfig(schedule="plateau", warmup=0.5), 8)
    rates = []
    for _ in range(8):
        rates += rates_of(ours, 1)
        ours.note_validation(Validated(1.0))
    assert rates == pytest.approx([0.025, 0.05, 0.075, 0.1, 0.1, 0.1, 0.05, 0.05])


@pytest.fixture(scope="module")
def data():
    sizes = {"train_size": 160, "val_size": 32, "test_size": 32}
    return PDADataModule("dyck", k=2, m=2, max_length=16, batch_size=16, **sizes)


def stock(tmp_path, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(accelerator="cpu", default_root_dir=tmp_path, **quiet, **options)


@pytest.mark.parametrize("name, kind", [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_a_stock_trainer_gives_the_weights_of_a_plain_loop(data, tmp_path, name, kind):
    recipe = {"weight_decay": 0.3, "beta2": 0.9, "schedule": "cosine", "warmup": 0.2}
    ours, batches = OracleModule(data.spec, lr=0.02, optimizer=name, **recipe), []
    plain = OracleModule(data.spec)
    plain.load_state_dict(ours.state_dict())
    keep = LambdaCallback(on_train_batch_start=lambda t, m, batch, i: batches.append(batch))
    stock(tmp_path, max_epochs=2, accumulate_grad_batches=2, callbacks=[keep]).fit(ours, data)
    biases, others = (
        [weight for name, weight in plain.named_parameters() if ("bias" in name) == is_bias]
        for is_bias in (True, False)
    )
    groups = [{"params": others}, {"params": biases, "weight_decay": 0}]
    optimizer = kind(groups, 0.02, betas=(0.9, 0.9), weight_decay=0.3)
    schedule = torchs_cosine(optimizer, 2, 10)
    for pair in zip(batches[::2], batches[1::2], strict=True):
        optimizer.zero_grad()
        (sum(plain.loss(batch)[0] for batch in pair) / 2).backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)


def test_weight_decay_spares_the_loss_weights(data, tmp_path):
    recipe = {"weight_decay": 0.5, "decay_biases": True}
    module = OracleModule(data.spec, loss_weighting="uncertainty", **recipe)
    (trainer := stock(tmp_path, max_steps=1)).fit(module, data)
    decays = {p: g["weight_decay"] for g in trainer.optimizers[0].param_groups for p in g["params"]}
    assert {decays[p] for p in module.model.loss_weights.parameters()} == {0}
    assert {decays[p] for p in module.model.network.parameters()} == {0.5}


def test_a_schedule_with_no_end_is_refused(data, tmp_path):
    with pytest.raises(InputError, match="needs max_epochs or max_steps"):
        stock(tmp_path, max_epochs=-1).fit(OracleModule(data.spec, schedule="cosine"), data)


@pytest.mark.parametrize("continuous", [False, True])
def test_each_phase_has_a_whole_schedule_and_the_rate_is_logged(tmp_path, continuous):
    limits = {"trainer__max_epochs": 9, "trainer__max_steps": 12, "trainer__limit_train_batches": 3}
    keys = {"model__schedule": "cosine", "model__continuous_phases": continuous}
    fit_tiny(tmp_path, **RECIPE, **limits, **keys)
    expected = [rate / 10 for rate in rates_of(torchs_cosine(optimizer(), 4, 12), 12)[2::3]]
    assert logged_rates(tmp_path) == pytest.approx(2 * expected)


@pytest.mark.parametrize("schedule", ["cosine", "plateau"])
def test_a_schedule_resumes_bit_for_bit(tmp_path, schedule):
    keys = RECIPE | {"model__schedule": schedule, "trainer__max_epochs": 8, "model__lr": 2.0}
    keys |= {"model__continuous_phases": True, "model__loss_weighting": "uncertainty"}
    keys |= {"model__plateau_patience": 1} if schedule == "plateau" else {}
    fit_tiny(tmp_path / "whole", **keys)
    assert logged_rates(tmp_path / "whole")[7] < 2.0
    while stop_at_rename(tmp_path / "cut", 8, **keys):
        pass
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize("task", SMALL)
def test_every_task_takes_a_recipe_and_resumes_it(tmp_path, task):
    run = partial(fit_small, task=task, model__schedule="cosine", **RECIPE)
    run(tmp_path / "whole")
    first, last = logged_rates(tmp_path / "whole")[:2]
    assert 0 < last < first / 4 and first < 0.02
    assert stop_at_rename(tmp_path / "cut", 7, run=run)
    run(tmp_path / "cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_a_plateau_that_cannot_act_is_warned_of():
    with pytest.warns(
        PdabenchWarning, match="stops before it has trained at a lower learning rate"
    ):
        tiny(model__schedule="plateau", model__patience=2)
