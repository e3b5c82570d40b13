"""A user's class loads as it was trained and repeats from its seed, or is refused beforehand."""

import random
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from helpers import fit_tiny, weights

import pdabench
from pdabench.errors import InputError

pytestmark = pytest.mark.usefixtures("cases")


def fit(folder, name, **changes):
    backbone = f"mixer:cases/models/unsaved.py:{name}"
    small = {"model__phases": ["oracle"], "model__hidden_size": 12, "trainer__max_epochs": 1}
    return fit_tiny(folder, model__backbone=backbone, **small | changes)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Reservoir", "lacks `layers.0.mixer.fixed`"),
        ("NumpyReservoir", "lacks `layers.0.mixer.fixed`"),
        ("TransientBuffer", "lacks `layers.0.mixer.fixed`"),
        ("LearnsAnAttribute", "lacks `layers.0.mixer.size`"),
        ("GrowingBuffer", "another shape in layers.0.mixer.table"),
        ("GrowsLate", "another shape in layers.0.mixer.table"),
        ("Unseeded", "other first weights each time"),
    ],
)
def test_a_class_that_would_change_silently_is_refused_before_it_trains(name, cause):
    with pytest.raises(InputError, match=cause):
        fit("run", name)
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["Reservoir", "GrowsLate"])
def test_it_is_refused_under_a_users_own_trainer_too(name):
    data = pdabench.PDADataModule(k=2, m=2, train_size=20, val_size=5, test_size=5)
    trainer = L.Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False)
    with pytest.raises(InputError, match="checkpoint"):
        module = pdabench.OracleModule(data.spec, f"mixer:cases/models/unsaved.py:{name}")
        trainer.fit(module, datamodule=data)
    assert trainer.global_step == 0


@pytest.mark.parametrize(
    "name", ["NumpyInit", "SavedReservoir", "NumpyDropout", "CachedWaves", "CachesForEvaluation"]
)
def test_one_seed_gives_one_result_which_loads_as_it_was(name):
    results = []
    for number, folder in enumerate("ab"):
        np.random.seed(number)
        random.seed(number)
        results.append(fit(folder, name, trainer__max_epochs=2)["test"])
    assert results[0] == results[1] == pdabench.load("a").test()["test"]


def test_another_seed_gives_other_numbers_from_numpy():
    for seed in (0, 1):
        fit(str(seed), "SavedReservoir", seed=seed)
    first, second = (weights(seed, 0)["network.backbone.layers.0.mixer.fixed"] for seed in "01")
    assert not torch.equal(first, second)


@pytest.mark.parametrize("precision", ["32-true", "64-true"])
def test_state_that_only_training_brings_out_stops_the_run_at_its_first_validation(precision):
    with pytest.raises(InputError, match=r"lacks `layers\.0\.mixer\.steps`"):
        fit("run", "WarmsUp", trainer__precision=precision)
    assert not list(Path("run").glob("checkpoints/*"))
