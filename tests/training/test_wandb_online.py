"""The real client and its commands, against a stand-in for W&B's server on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from helpers import PDABENCH, ROOT, TINY, tiny_flags
from wandb_stand_in import KEY, StandIn

pytestmark = pytest.mark.slow

WANDB = [sys.executable, "-m", "wandb"]
FIT = [*PDABENCH, "fit", *tiny_flags(model__phases=["oracle"]), "--run_dir", "run"]


class User:
    """Someone with an empty home folder, who works in it."""

    def __init__(self, server, home):
        self.server, self.home = server, home
        self.environment = server.environment(home)
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(self, *command):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.home,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def start(self, *command):
        """Return the run paused, once the server has its first epochs."""
        process = subprocess.Popen(
            command, cwd=self.home, env=self.environment, stderr=subprocess.PIPE, text=True
        )
        path, deadline = self.home / "run/metrics.jsonl", time.monotonic() + 120
        while not path.exists() or path.read_text().count("\n") < 5:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        while not any(run.history for run in list(self.server.runs.values())):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return process


@pytest.fixture
def user(tmp_path):
    with StandIn() as server:
        user = User(server, tmp_path)
        user.run(*WANDB, "login", KEY)
        yield user


def assert_holds_the_run(logged, folder):
    """The server has each epoch once, and the kept epoch's scores as its summary."""
    epochs = [json.loads(line) for line in (folder / "metrics.jsonl").open()]
    rows = [row for row in map(json.loads, logged.history) if "epoch" in row]
    assert [
        {"format": 3} | {key: row[key] for key in row if key[0] != "_"} for row in rows
    ] == epochs
    result, summary = json.loads((folder / "result.json").read_text()), json.loads(logged.summary)
    assert {name: summary[f"test/{name}"] for name in result["test"]} == result["test"]
    for number, phase in enumerate(result["phases"]):
        kept = [row for row in epochs if row["phase"] == number][phase["best_epoch"]]
        later = {key for row in epochs if row["phase"] > number for key in row}
        assert all(summary[key] == kept[key] for key in kept.keys() - later if "/" in key)
    assert logged.exit_code == 0
    return result


def test_a_login_to_a_host_is_found_and_the_summary_is_the_kept_epochs(user):
    (user.home / ".netrc").unlink()
    del user.environment["WANDB_BASE_URL"]
    user.run(*WANDB, "login", "--host", user.server.url, KEY)
    user.run(*FIT, "--data.train_size", 16, "--model.lr", 0.05, "--trainer.max_epochs", 80)
    (logged,) = user.server.runs.values()
    (phase,) = assert_holds_the_run(logged, user.home / "run")["phases"]
    assert phase["best_epoch"] < phase["epochs"] - 1


def test_wandb_disabled_is_obeyed(user):
    user.run(*WANDB, "disabled")
    user.run(*FIT)
    assert not user.server.runs and not (user.home / "run/wandb").exists()


def test_wandb_offline_is_obeyed_and_the_run_syncs_later(user):
    user.run(*WANDB, "offline")
    user.run(*FIT)
    assert not user.server.runs
    user.run(*WANDB, "online")
    user.run(*WANDB, "sync", *user.home.glob("run/wandb/offline-run-*"))
    (logged,) = user.server.runs.values()
    assert_holds_the_run(logged, user.home / "run")


def test_an_agent_runs_the_main_job_forced_and_latent_once_each(user):
    sweep = yaml.safe_load((ROOT / "sweeps/forced_vs_latent.yaml").read_text())
    sides = [{"backbone": "lstm"}, {"backbone": "lstm", "decomposition": "latent"}]
    sweep["parameters"] = {"model": {"values": sides}, "settings": {"value": TINY}}
    (user.home / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    user.run(*WANDB, "sweep", "sweep.yaml")
    user.run(*WANDB, "agent", "--count", 3, "team/pdabench/sweep")
    assert user.server.suggested == [{"model": side} for side in sides]
    for logged in user.server.runs.values():
        (folder,) = user.home.glob(f"runs/*-{logged.config['decomposition']['value']}-*")
        assert_holds_the_run(logged, folder)
        assert sweep["metric"]["name"] in json.loads(logged.summary)


LONG = [*FIT, "--trainer.max_epochs", "120", "--model.patience", "null"]


def test_a_killed_run_resumes_as_one_run_on_the_server(user):
    process = user.start(*LONG)
    process.kill()
    process.communicate()
    assert "resuming" in user.run(*LONG).stderr
    (logged,) = user.server.runs.values()
    assert_holds_the_run(logged, user.home / "run")


def test_a_server_that_stops_answering_costs_no_run(user):
    impatient = "from pdabench.training import tracking\ntracking._FINISH_SECONDS = 3\n"
    main = "from pdabench.cli.main import main\nraise SystemExit(main())"
    process = user.start(sys.executable, "-c", impatient + main, *LONG[len(PDABENCH) :])
    user.server.__exit__()
    process.send_signal(signal.SIGCONT)
    assert "wandb sync" in process.communicate(timeout=120)[1] and process.returncode == 0
    assert json.loads((user.home / "run/result.json").read_text())["phases"][0]["epochs"] == 120


def test_a_second_dashboard_call_updates_the_first_workspace(user):
    first, second = (user.run(*PDABENCH, "dashboard").stdout for _ in range(2))
    (view,) = user.server.views.values()
    assert first == second and "test/stack_exact" in view["spec"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("sweeps/**/*.yaml")), ids=lambda path: path.name)
def test_no_shipped_sweep_ranks_by_a_test_score(path):
    assert yaml.safe_load(path.read_text()).get("metric", {"name": "val/"})["name"][:4] == "val/"
