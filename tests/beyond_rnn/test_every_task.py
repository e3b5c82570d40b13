"""What is written once, and must serve each task over items."""

import json
import subprocess
from functools import partial

import numpy as np
import pytest
import torch
from helpers import (
    CORPORA,
    PDABENCH,
    TASKS,
    assert_same_run,
    built,
    fit_small,
    fit_tiny,
    small,
    small_settings,
    stop_at_rename,
    weights,
)
from lightning import Trainer

from pdabench.data.batching import Request


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")
    return root, {
        task: fit_small(root / task, task, **settings) for task, settings in TASKS.items()
    }


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit_and_tests_again(cli, runs, tmp_path, task):
    run = partial(fit_small, task=task, **TASKS[task])
    assert stop_at_rename(tmp_path / "run", 9, run=run)
    run(tmp_path / "run")
    assert_same_run(runs[0] / task, tmp_path / "run")
    assert json.loads(cli("test", "run", "--json").out)["test"] == runs[1][task]["test"]
    flags = (
        ["--data.path", *CORPORA[task].glob("dev.*")]
        if task in CORPORA
        else ["--data.test_size", 10]
    )
    other = json.loads(cli("test", "run", *flags, "--json").out)
    assert other["data"]["test"]["examples"] == 10 and other["data"]["overlap"]["train_test"] == 0
    assert "task oracle" in cli("probe", "run").err


@pytest.mark.parametrize("task", TASKS)
def test_the_devices_shares_add_up_to_one_devices_gradient(task):
    """49 examples in batches of 16 leave one device a batch with nothing in it."""
    data, module = built(small(task, **TASKS[task]))
    for phase in data.config.phases:
        module.start_phase(phase)
        gradients = []
        for world in (1, 2):
            total = 0
            for rank in range(world):
                batches = data.batches(Request("train", (phase,), rank, world))
                for batch in batches.training(batches.plan_epoch(np.random.default_rng(0))):
                    # As under DDP, this fails if a parameter goes unused.
                    loss, trained = module.loss(batch)[0] / world, list(module.trained_parameters())
                    parts = torch.autograd.grad(loss, trained)
                    total = total + torch.cat([part.flatten() for part in parts])
            gradients.append(total)
        torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.slow
def test_two_processes_train_each_task_as_one_does(runs, tmp_path):
    """One start of torchrun serves them all."""
    configs = [
        small_settings(task, **settings, run_dir=str(tmp_path / task), trainer__devices=2)
        for task, settings in TASKS.items()
    ]
    (tmp_path / "all.py").write_text(
        "from pdabench.config.resolve import resolve\nfrom pdabench.training.fit import fit\n"
        "import torch.distributed as dist\ndestroy = dist.destroy_process_group\n"
        "dist.destroy_process_group = lambda: None\n"
        f"for config in {configs!r}:\n    fit(resolve(config))\n"
        # A process that exits with its group still open now and then aborts in Gloo's threads.
        "destroy()\n"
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


@pytest.mark.slow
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
@pytest.mark.parametrize(
    ("precision", "computed", "kept"),
    [("64-true", torch.float64, torch.float64), ("bf16-mixed", torch.bfloat16, torch.float32)],
)
@pytest.mark.slow
def test_other_precisions_train(tmp_path, runs, task, precision, computed, kept):
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Linear) and module.training:
            seen.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note):
        few = {"trainer__limit_test_batches": 0.1, "trainer__precision": precision}
        fit_small(tmp_path, task, **TASKS[task], **few)
    assert seen == {computed} and {w.dtype for w in weights(tmp_path, 0).values()} == {kept}
    mixed, usual = (
        json.loads(next((f / "metrics.jsonl").open())) for f in (tmp_path, runs[0] / task)
    )
    assert (
        usual["train/loss"] != mixed["train/loss"] == pytest.approx(usual["train/loss"], rel=0.05)
    )


@pytest.mark.parametrize("task", TASKS)
def test_each_task_runs_under_a_stock_trainer(runs, tmp_path, task):
    data, module = built(small(task, **TASKS[task]))
    trainer = Trainer(max_epochs=2, default_root_dir=tmp_path, accelerator="cpu")
    trainer.fit(module, data)
    again = type(module).load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    (scores,) = trainer.test(again, data)
    expected = runs[1][task]["phases"][0]["test"]
    assert {name: scores[f"test/{name}"] for name in expected} == pytest.approx(expected, rel=1e-4)
    records = [record for batch in trainer.predict(again, data) for record in batch]
    assert [record["example"] for record in records] == list(range(33)) and len(records[0]) > 1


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
        ("--task dependency", "needs a treebank in CoNLL-U"),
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
