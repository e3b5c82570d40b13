"""What is written once, and must serve each of the slides' tasks."""

import json
import subprocess
from functools import partial

import numpy as np
import pytest
import torch
from helpers import (
    PDABENCH,
    assert_same_run,
    fit_small,
    fit_tiny,
    small,
    small_settings,
    stop_at_rename,
)

from pdabench.tasks.registry import task_of

TASKS = {
    "algorithmic": {
        "model__backbone": "ntm",
        "data__max_length": 4,
        "algorithmic__curriculum": "mixed",
    },
    "transduce": {},
    "parse": {},
    "grid": {"grid__goal": "segment"},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")
    return root, {task: fit_small(root / task, task, **own) for task, own in TASKS.items()}


@pytest.mark.parametrize("task", TASKS)
def test_a_killed_run_resumes_bit_for_bit_and_tests_again(cli, runs, tmp_path, task):
    run = partial(fit_small, task=task, **TASKS[task])
    assert stop_at_rename(tmp_path / "run", 9, run=run)
    run(tmp_path / "run")
    assert_same_run(runs[0] / task, tmp_path / "run")
    assert json.loads(cli("test", "run", "--json").out)["test"] == runs[1][task]["test"]
    other = json.loads(cli("test", "run", "--data.test_size", 7, "--json").out)
    assert other["data"]["test"]["examples"] == 7 and other["data"]["overlap"]["train_test"] == 0
    assert "task oracle" in cli("probe", "run").err


@pytest.mark.parametrize("task", TASKS)
def test_the_devices_shares_add_up_to_one_devices_gradient(task):
    """49 examples in batches of 16 leave one device a batch with nothing in it."""
    task = task_of(small(task, **TASKS[task]))
    model = task.build_model()
    for phase in task.config.phases:
        gradients = []
        for world in (1, 2):
            total = 0
            for rank in range(world):
                batches = task.batches("train", [phase], rank, world)
                for batch in batches.training(batches.plan_epoch(np.random.default_rng(0))):
                    loss = task.loss(model, batch, phase, batches.per_batch())[0] / world
                    # As under DDP, this fails if a parameter goes unused.
                    parts = torch.autograd.grad(loss, task.trained_parameters(model, phase))
                    total = total + torch.cat([part.flatten() for part in parts])
            gradients.append(total)
        torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_two_processes_train_each_task_as_one_does(runs, tmp_path):
    """One start of torchrun serves all four."""
    configs = [
        small_settings(task, **own, run_dir=str(tmp_path / task), trainer__devices=2)
        for task, own in TASKS.items()
    ]
    (tmp_path / "all.py").write_text(
        "from pdabench.config.resolve import resolve\nfrom pdabench.training.fit import fit\n"
        "import torch.distributed as dist\ndist.destroy_process_group = lambda: None\n"
        f"for config in {configs!r}:\n    fit(resolve(config))\n"
    )
    launcher = [PDABENCH[0], "-m", "torch.distributed.run", "--nproc_per_node=2"]
    address = ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    subprocess.run([*launcher, *address, tmp_path / "all.py"], check=True, timeout=400)
    for task, alone in runs[1].items():
        both = json.loads((tmp_path / task / "result.json").read_text())
        assert both["timing"]["devices"] == "2 cpu" and both["baseline"] == alone["baseline"]
        # The generative parser's scores rest on samples, which each process draws for itself.
        exact = {name: value for name, value in alone["test"].items() if "generative" not in name}
        assert {name: both["test"][name] for name in exact} == pytest.approx(exact, rel=0.01)


def test_one_report_shows_every_task(cli, runs, tmp_path):
    fit_tiny("oracle", model__phases=["oracle", "recognize"], trainer__max_epochs=1)
    assert cli("report", runs[0], "oracle", "--out", "page.html", "--export", "files").status == 0
    for task, result in runs[1].items():
        table = (tmp_path / f"files/{task}.csv").read_text(encoding="utf-8-sig")
        assert all(f"{name},{value}," in table for name, value in result["test"].items())
    assert len(list(tmp_path.glob("files/example_*.pdf"))) == 2
    record = json.loads(cli("predict", "oracle", "--json", stdin="(0 )0").out)
    assert len(record["stacks"]) == 3 and 0 < record["acceptance"] < 1


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("precision", ["64-true", "bf16-mixed"])
def test_other_precisions_train(tmp_path, task, precision):
    short = {"trainer__max_steps": 1, "data__test_size": 4, "trainer__precision": precision}
    assert fit_small(tmp_path, task, **TASKS[task], **short)["test"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--task algorithmic --algorithmic.problem text", "needs a text file"),
        ("--task algorithmic --algorithmic.bits 1 --data.max_length 1", "too few distinct"),
        ("--task algorithmic --algorithmic.problem ngrams --data.max_length 5", "at least 6"),
        ("--task parse --parse.systems generative", "needs discriminative"),
        ("--task transduce --transduce.systems ctc,ctc", "none twice"),
        ("--task transduce --data.path nowhere.tsv", "no such file"),
        ("--task grid --grid.goal segment", "no masks"),
        ("--task grid --protocol published", "only the task oracle"),
    ],
)
def test_bad_settings_name_their_cause(cli, flags, cause):
    done = cli("fit", *flags.split())
    assert done.status == 2 and cause in done.err


def test_a_key_of_another_task_is_ignored_aloud(cli):
    done = cli("fit", "--task", "grid", "--data.k", 4, "--parse.samples", 3, "--print_config")
    assert "data.k is ignored" in done.err and "parse.samples is ignored" in done.err
    assert "parse:" not in done.out and "grid:" not in cli("fit", "--print_config").out
