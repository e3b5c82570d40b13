"""`data.seed`, `model.init_from`, `trainer.callbacks` and `trainer.logger`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import assert_same_run, fit_small, fit_tiny, stop_at_rename, tiny_flags, weights

from pdabench.errors import InputError, PdabenchWarning

QUICK = {"model__phases": ["oracle"], "trainer__max_epochs": 1}
STILL = {"model__lr": 1e-12}
CALLBACK = """
import lightning as L
open("imported", "w").close()

class Decay(L.Callback):
    def __init__(self, factor: float):
        self.factor, self.epochs = factor, 0

    def on_train_epoch_start(self, trainer, module):
        assert trainer.current_epoch == self.epochs
        trainer.optimizers[0].param_groups[0]["lr"] = 0.01 * self.factor**self.epochs
        self.epochs += 1

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]
"""
DECAY = [{"class_path": "decay.py:Decay", "init_args": {"factor": 0.5}}]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("decay.py").write_text(CALLBACK)


def folder_of(cli, **changes):
    done = cli("fit", *tiny_flags(**QUICK | changes))
    assert done.status == 0, done.err
    return Path(done.out.split()[-1]).parent


@pytest.mark.parametrize("task", ["oracle", "algorithmic", "transduce", "parse", "grid"])
def test_the_data_seed_gives_the_splits_and_the_seed_the_rest(task):
    def run(name, **seeds):
        if task == "oracle":
            return fit_tiny(name, **QUICK, **seeds)
        return fit_small(name, task, trainer__max_steps=1, **seeds)

    usual, other_model = run("a", seed=3), run("b", seed=4, data__seed=3)
    other_data = run("c", seed=3, data__seed=4)
    assert usual["data"] == other_model["data"] != other_data["data"]
    assert usual["baseline"] == other_model["baseline"]
    apart = [(weights("a", 0)[n] - w).abs().max() for n, w in weights("b", 0).items()]
    assert max(apart) > 0.2


def test_seeds_on_fixed_data_are_averaged(cli):
    folders = [folder_of(cli, seed=seed, data__seed=0) for seed in range(3)]
    assert folder_of(cli) == folders[0]
    cli("report", "runs", "--out", "page.html", "--export", "files")
    (row,) = csv.DictReader(Path("files/comparison.csv").read_text("utf-8-sig").splitlines())
    assert row["forced_seeds"] == "3"


def test_a_run_starts_from_the_last_phase_or_from_a_named_one(cli):
    fit_tiny("source")
    for phase, source in ((1, "source"), (0, "source/checkpoints/phase-0.ckpt")):
        result = fit_tiny(f"from{phase}", model__init_from=source, **QUICK, **STILL)
        torch.testing.assert_close(weights(f"from{phase}", 0), weights("source", phase))
        assert not result["notes"]
    shutil.rmtree("source")
    assert json.loads(cli("test", "from0", "--json").out)["test"] == result["test"]


def test_the_starting_weights_are_the_identity_and_their_place_is_not(cli):
    fit_tiny("source", **QUICK)
    first = folder_of(cli, model__init_from="source")
    shutil.move("source", "moved")
    fit_tiny("source", **QUICK, model__lr=0.1)
    assert folder_of(cli, model__init_from="moved") == first != folder_of(cli)
    assert folder_of(cli, model__init_from="source") != first


def test_weights_that_do_not_fit_are_named():
    fit_tiny("source", **QUICK)
    with pytest.raises(
        InputError, match=r"network\.heads\.stack\.weight1 is 1×12×6 there and 3×38×19"
    ):
        fit_tiny("run", model__init_from="source", model__decomposition="latent")
    with pytest.raises(InputError, match=r"it lacks network\.backbone\.lstm\.weight_ih_l1"):
        fit_tiny("run", model__init_from="source", model__layers=2)
    assert not Path("run").exists()


def test_weights_of_unknown_origin_get_a_note(cli):
    fit_tiny("source", **QUICK)
    Path("source/checkpoints/phase-0.ckpt").rename("loose.ckpt")
    with pytest.warns(PdabenchWarning, match="may have seen its test"):
        fit_tiny("run", model__init_from="loose.ckpt", seed=1, **QUICK)
    assert "may have seen its test" in cli("test", "run").out


def test_a_callback_acts_and_resumes_with_its_state():
    settings = {"trainer__callbacks": DECAY, "trainer__max_epochs": 4}
    assert fit_tiny("whole", **settings)["test"] != fit_tiny("plain", trainer__max_epochs=4)["test"]
    assert stop_at_rename("cut", 13, **settings)
    assert 0 < len(Path("cut/metrics.jsonl").read_text().splitlines()) < 4
    fit_tiny("cut", **settings)
    assert_same_run("cut", "whole")


def test_lightnings_callbacks_monitor_the_phases_that_log_their_value():
    stop = {"monitor": "val/stack_exact", "mode": "max", "min_delta": 2, "patience": 1}
    callbacks = [
        {"class_path": "lightning.pytorch.callbacks.EarlyStopping", "init_args": stop},
        {"class_path": "ModelCheckpoint", "init_args": {"save_last": True}},
    ]
    result = fit_tiny("run", trainer__callbacks=callbacks, trainer__max_epochs=4)
    assert [phase["epochs"] for phase in result["phases"]] == [2, 4]
    assert len(list(Path("run/lightning").glob("phase-*/checkpoints/epoch=*.ckpt"))) == 2


def test_the_weights_that_were_validated_are_the_ones_kept():
    result = fit_tiny("run", trainer__callbacks="WeightAveraging", model__select_on="test", **QUICK)
    (kept,) = result["kept_epochs"]
    assert kept["test_epoch/perplexity"] == result["test"]["perplexity"]


def test_callbacks_are_part_of_the_identity_and_loggers_are_not(cli):
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}}
    plain, decayed = (
        folder_of(cli, trainer__logger=logger),
        folder_of(cli, trainer__callbacks=DECAY),
    )
    Path("decay.py").write_text(f"{CALLBACK}EDITED = True\n")
    assert folder_of(cli) == plain != decayed != folder_of(cli, trainer__callbacks=DECAY)


def test_a_logger_gets_every_epoch_on_one_axis_and_the_test_scores():
    logger = {
        "class_path": "lightning.pytorch.loggers.CSVLogger",
        "init_args": {"save_dir": "logs"},
    }
    result = fit_tiny("run", trainer__logger=logger)
    (path,) = Path("logs").glob("**/metrics.csv")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    epochs = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    logged = {int(row["step"]) + 1: float(row["val/loss"]) for row in rows if row["val/loss"]}
    assert logged == pytest.approx({epoch["step"]: epoch["val/loss"] for epoch in epochs})
    assert float(rows[-1]["test/stack_exact"]) == result["test"]["stack_exact"]


def test_a_run_from_elsewhere_imports_no_callback(cli, monkeypatch, tmp_path):
    fit_tiny("run", trainer__callbacks=DECAY, **QUICK)
    for name in ("imported", "decay.py"):
        Path(name).unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-machine"))
    for command in ("test", "probe", "predict"):
        done = cli(command, "run")
        assert done.status == 2 and "--trust_code" in done.err
    assert cli("report", "run", "--out", "page.html").status == 0 and not Path("imported").exists()
    assert cli("test", "run", "--trust_code").status == 0 and Path("imported").exists()


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("callbacks", "EarlyStoping", "EarlyStoping"),
        ("callbacks", "EarlyStopping", "monitor"),
        ("callbacks", "os.system", "not a subclass"),
        ("callbacks", {"class_path": "decay.Decay", "init_args": {"factr": 1}}, "factr"),
        ("callbacks", {"class": "Timer"}, "class_path"),
        ("callbacks", "LearningRateMonitor", "no logger"),
        ("callbacks", {"class_path": "EarlyStopping", "init_args": {"monitor": "x"}}, "val/loss"),
        ("logger", "nowhere.Logger", "nowhere"),
    ],
)
def test_a_bad_class_is_refused_with_its_cause(cli, key, value, cause):
    done = cli("fit", *tiny_flags(**QUICK), f"--trainer.{key}", json.dumps(value))
    assert done.status == 2 and cause in done.err
