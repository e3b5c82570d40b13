import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import PDABENCH, ROOT, assert_same_run, fit_tiny, stop_at_rename, tiny_flags

from pdabench.errors import InputError, PdabenchWarning

RUN = {"model__backbone": "transformer_decoder", "model__loss_weighting": "uncertainty"}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    fit_tiny(folder, **RUN)
    return folder


@pytest.mark.slow
def test_a_run_stopped_before_any_one_of_its_writes_ends_as_an_unbroken_one(tmp_path, unbroken):
    number = 1
    while stop_at_rename(tmp_path / str(number), number, **RUN):
        fit_tiny(tmp_path / str(number), **RUN)
        assert_same_run(tmp_path / str(number), unbroken)
        number += 1
    assert number > 20


def test_adams_state_survives_a_stop_between_continuous_phases(tmp_path):
    settings = {"model__continuous_phases": True, "model__eval_dropout": True, **RUN}
    fit_tiny(tmp_path / "whole", **settings)
    assert stop_at_rename(tmp_path / "cut", 14, **settings)
    fit_tiny(tmp_path / "cut", **settings)
    assert_same_run(tmp_path / "cut", tmp_path / "whole")


@pytest.mark.slow
def test_runs_killed_at_random_moments_end_as_an_unbroken_one():
    script = [sys.executable, ROOT / "benchmarks/kill_and_resume.py", "--runs", "1", "--seed", "1"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0 and "1 of 1 runs equal" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("number, status", [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.slow
def test_a_signal_gives_its_status_and_the_folder_is_held_until_then(cli, tmp_path, number, status):
    flags = ["fit", *tiny_flags(trainer__max_epochs=25, model__patience=None), "--run_dir"]
    process = subprocess.Popen([*PDABENCH, *flags, "run"], stderr=subprocess.PIPE, text=True)
    metrics = tmp_path / "run/metrics.jsonl"
    while process.poll() is None and not (metrics.exists() and metrics.read_text()):
        time.sleep(0.005)
    process.send_signal(signal.SIGSTOP)
    refused = cli(*flags, "run")
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    assert refused.status == 2 and f"process {process.pid}" in refused.err
    assert "Traceback" not in process.communicate()[1] and process.returncode == status
    assert "resuming" in cli(*flags, "run").err and cli(*flags, "whole").status == 0
    assert_same_run("run", "whole")


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_a_finished_run_prints_its_result_and_another_identity_is_refused(cli, unbroken):
    before = snapshot(unbroken)
    again = cli("fit", *tiny_flags(**RUN), "--run_dir", unbroken, "--wandb.mode", "offline")
    assert again.status == 0 and "stack_exact" in again.out and not again.err
    other = cli("fit", *tiny_flags(**RUN), "--run_dir", unbroken, "--model.lr", 0.5)
    assert other.status == 2 and "model.lr is 0.01 there and 0.5 here" in other.err
    assert snapshot(unbroken) == before


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("seed: 3")
    with pytest.raises(InputError, match=r"would overwrite its config\.yaml"):
        fit_tiny(tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "seed: 3"


def test_the_contents_of_a_data_file_are_part_of_the_identity(cli, tmp_path):
    cli("generate", *tiny_flags(), "--out", "data")
    flags = ["--data.k", 2, "--data.m", 3, "--trainer.max_epochs", 1, "--run_dir", "run"]
    assert cli("fit", *flags, "--data.path", "data").status == 0
    (tmp_path / "data").rename(tmp_path / "moved")
    assert cli("fit", *flags, "--data.path", "moved").status == 0
    assert cli("test", "run", "--data.path", "moved").status == 0
    with (tmp_path / "moved/train.jsonl").open("a") as file:
        file.write('{"tokens": []}\n')
    assert "data.path is" in cli("fit", *flags, "--data.path", "moved").err


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_is_named_and_loses_nothing(tmp_path, unbroken, code):
    with pytest.raises(InputError, match=f"cannot write .*ckpt: {os.strerror(code)}"):
        stop_at_rename(tmp_path, 7, OSError(code, os.strerror(code)), **RUN)
    fit_tiny(tmp_path, **RUN)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, unbroken, damage):
    assert stop_at_rename(tmp_path, 11, **RUN)
    last = tmp_path / "checkpoints/last.ckpt"
    content = bytearray(last.read_bytes())
    middle = slice(len(content) // 2, len(content) // 2 + 200)
    content[middle] = bytes(255 - byte for byte in content[middle])
    last.write_bytes(content[:1000] if damage == "truncated" else content)
    with pytest.warns(PdabenchWarning, match="last.ckpt is damaged"):
        fit_tiny(tmp_path, **RUN)
    assert_same_run(tmp_path, unbroken)


def test_a_truncated_cache_and_result_are_made_again(tmp_path, unbroken, monkeypatch):
    monkeypatch.setenv("PDABENCH_CACHE", str(tmp_path / "cache"))
    fit_tiny(tmp_path / "run", **RUN)
    for path in (next(tmp_path.glob("cache/splits/*.npz")), tmp_path / "run/result.json"):
        path.write_bytes(path.read_bytes()[:500])
    with pytest.warns(PdabenchWarning, match="cached data .* is damaged"):
        fit_tiny(tmp_path / "run", **RUN)
    assert_same_run(tmp_path / "run", unbroken)


def test_concurrent_runs_share_one_cache_file(tmp_path):
    environment = os.environ | {"PDABENCH_CACHE": str(tmp_path / "cache")}
    commands = ([*PDABENCH, "generate", *tiny_flags(), "--out", tmp_path / name] for name in "abc")
    assert [p.wait() for p in [subprocess.Popen(c, env=environment) for c in commands]] == [0] * 3
    assert len({(tmp_path / name / "train.jsonl").read_text() for name in "abc"}) == 1
    assert len(list(tmp_path.glob("cache/splits/*.npz"))) == 1


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_a_strangers_checkpoint_runs_no_code(cli, tmp_path):
    fit_tiny("run", model__phases=["lm"])
    torch.save({"format": 1, "state_dict": Trap()}, "run/checkpoints/phase-0.ckpt")
    done = cli("test", "run")
    assert done.status == 2 and "not loaded" in done.err and not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["run.json", "result.json", "checkpoints/phase-0.ckpt"])
def test_a_newer_format_is_refused(cli, tmp_path, name):
    fit_tiny("run", model__phases=["lm"])
    path = tmp_path / "run" / name
    if name.endswith(".json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    else:
        torch.save(torch.load(path) | {"format": 99}, path)
    done = cli("test", "run")
    assert done.status == 2 and "newer pdabench" in done.err
