"""A stored score names the weights, data and settings that it came from."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import csv_rows, tiny_flags

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cases")]

N = "cases/numbers"
FIT = ("fit", *tiny_flags(model__phases=["oracle"], trainer__max_epochs=1))


def exported(cli, name, *folders):
    done = cli("report", *folders, "--out", "page.html", "--export", "files")
    assert done.status == 0, done.err
    path = Path(f"files/{name}.csv")
    rows = csv_rows(path) if path.exists() else []
    shutil.rmtree("files")
    return rows


def test_a_sweeps_table_has_the_loss_of_the_kept_epoch(cli):
    done = cli("sweep", f"{N}/sweep_metric/s.yaml", "--out", "runs", "--jobs", 2)
    folders = list(Path("runs").glob("dyck*"))
    assert len(folders) == 2
    for folder in folders:
        losses = [json.loads(line)["val/loss"] for line in (folder / "metrics.jsonl").open()]
        assert min(losses) < losses[-1] - 0.01 and f"{min(losses):.4f}" in done.out


@pytest.mark.parametrize("key", ["limit_train_batches", "limit_val_batches", "limit_test_batches"])
def test_one_batch_and_all_batches_are_two_runs(cli, key):
    assert cli(*FIT, "--run_dir", "run", f"--trainer.{key}", "1").status == 0
    done = cli(*FIT, "--run_dir", "run", f"--trainer.{key}", "1.0")
    assert done.status == 2 and f"trainer.{key} is 1 there and 1.0 here" in done.err


def test_a_test_on_all_batches_is_not_one_on_one_batch(cli):
    cli(*FIT, "--run_dir", "run", "--trainer.limit_test_batches", "1")
    done = cli("test", "run", "--trainer.limit_test_batches", "1.0", "--json")
    assert json.loads(done.out)["data"]["test"]["accepted"] == 101


def test_a_module_that_was_edited_after_its_import_is_refused():
    folder = Path(N, "edited_module")
    done = subprocess.run(
        [sys.executable, "edit_and_fit.py"], cwd=folder, capture_output=True, text=True
    )
    assert "has changed since it was imported" in done.stderr
    assert len(list(folder.glob("runs/*"))) == 1


def test_tests_on_two_versions_of_a_file_are_not_averaged(cli):
    lines = Path(f"{N}/pool/long.txt").read_text().splitlines(True)
    for seed, part in enumerate((lines[:20], lines[20:40])):
        cli(*FIT, "--seed", seed, "--run_dir", f"runs/{seed}")
        Path("other.txt").write_text("".join(part))
        cli("test", f"runs/{seed}", "--data.path", "other.txt")
    assert {row["seeds"] for row in exported(cli, "other_tests", "runs")} == {"1"}


def test_probes_on_other_numbers_of_strings_are_not_averaged(cli, monkeypatch):
    monkeypatch.setattr("pdabench.interpret.probing.probes.probe_all.__defaults__", (2,))
    for seed, strings in enumerate((20, 60)):
        cli(*FIT, "--seed", seed, "--run_dir", f"runs/{seed}")
        cli("probe", f"runs/{seed}", "--strings", strings)
    assert {row["seeds"] for row in exported(cli, "probes", "runs")} == {"1"}


def test_a_probe_does_not_claim_more_strings_than_it_had(cli, monkeypatch):
    monkeypatch.setattr("pdabench.interpret.probing.probes.probe_all.__defaults__", (2,))
    cli(*FIT, "--data.test_size", 30, "--run_dir", "run")
    cli("probe", "run", "--strings", 50)
    (row,) = exported(cli, "probe_verdicts", "run")
    assert row["strings"] == "30" and row["setting"].endswith("on at most 50 strings")


def test_two_beams_are_two_findings(cli):
    small = ("--transduce.systems", "transducer", "--model.hidden_size", 4)
    data = ("--task", "transduce", "--data.path", f"{N}/tr/p.tsv", "--trainer.max_steps", 1)
    cli("fit", *data, *small, "--transduce.beam", 2, "--run_dir", "run")
    for beam in (4, 1):
        cli("test", "run", "--data.path", f"{N}/tr/part.tsv", "--transduce.beam", beam)
    assert len({row["other data"] for row in exported(cli, "other_tests", "run")}) == 2


def test_what_an_earlier_model_left_behind_is_not_the_new_ones(cli, monkeypatch):
    monkeypatch.setattr("pdabench.interpret.probing.probes.probe_all.__defaults__", (2,))
    cli(*FIT, "--run_dir", "old")
    cli("test", "old", "--data.max_length", 20)
    cli("probe", "old", "--strings", 20)
    assert exported(cli, "other_tests", "old") and exported(cli, "probes", "old")
    for subfolder in ("tests", "probes"):
        shutil.copytree(f"old/{subfolder}", f"new/{subfolder}")
    cli(*FIT, "--model.lr", 0.1, "--run_dir", "new")
    assert not exported(cli, "other_tests", "new") and not exported(cli, "probes", "new")
    assert ["other weights" in row["why"] for row in exported(cli, "files_left_out", "new")] == [
        True
    ] * 2


@pytest.mark.parametrize(("old", "new"), [("seed: 0", "seed: 1"), ("length: 14", "length: 16")])
def test_an_edited_config_is_refused(cli, old, new):
    cli(*FIT, "--run_dir", "run")
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace(old, new))
    done = cli("test", "run")
    assert done.status == 2 and "differs from run.json" in done.err


def test_a_moved_run_is_not_trained_again_in_its_old_place(cli):
    cli(*FIT, "--run_dir", "a")
    os.rename("a", "b")
    done = cli("fit", "--config", "b/config.yaml")
    assert "b/result.json" in done.out and not Path("a").exists()


@pytest.mark.parametrize("name", ["metrics.jsonl", "tests/empty.json", "probes/phase-0.json"])
def test_a_damaged_file_is_left_out_alone(cli, name):
    for seed in range(2):
        cli(*FIT, "--seed", seed, "--run_dir", f"runs/{seed}")
    path = Path("runs/1", name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(path.read_bytes()[:-30] if path.exists() else b"")
    assert exported(cli, "comparison", "runs")[0]["forced_seeds"] == "2"
    assert [row["file"] for row in exported(cli, "files_left_out", "runs")] == [str(path)]


@pytest.mark.parametrize("files_that_fit", [1, 2, 3])
def test_a_full_disk_leaves_generated_data_all_old(cli, monkeypatch, files_that_fit):
    generate = ("generate", *tiny_flags(), "--out", "out", "--overwrite")
    cli(*generate, "--seed", 1)
    cli(*generate)
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    room = iter(range(files_that_fit))

    def sync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    assert "No space left" in cli(*generate, "--seed", 1).err
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
