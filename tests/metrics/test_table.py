"""A metric is one entry of the table, which is read by all that scores or explains it."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from helpers import ROOT, built, tiny, tiny_flags

from pdabench import metrics
from pdabench.data.batching import Request
from pdabench.metrics.table import METRICS

MEANING = "How often the bottom of a stack that is not empty is right."
NEW_ENTRY = f"""
    MetricDefinition(
        name="bottom_accuracy",
        head="stack",
        meaning=Meaning("{MEANING}"),
        baseline="commonest symbol",
        sums=lambda answers: answers.is_right[0] * (answers.depths > 0),
        denominator=lambda answers: answers.depths > 0,
    ),"""
# It runs several commands in one process, and writes what each prints to the file named first.
COMMANDS = """
import contextlib, json, sys
from pdabench.cli.main import main
for output, *arguments in json.loads(sys.argv[1]):
    with open(output, "w") as file, contextlib.redirect_stdout(file):
        assert main(arguments) == 0, arguments
"""


@pytest.mark.slow
def test_one_new_entry_is_found_everywhere(tmp_path):
    shutil.copytree(ROOT / "pdabench", tmp_path / "fork/pdabench")
    table = tmp_path / "fork/pdabench/metrics/table.py"
    table.write_text(table.read_text().replace("_DEFINITIONS = [", "_DEFINITIONS = [" + NEW_ENTRY))
    suite = {"metric": "bottom_accuracy", "seeds": 1, "steps": 2, "layers": [1]}
    suite["data"] = {"max_length": 8, "train_size": 64, "val_size": 20, "test_size": 20}
    suite["model"] = {"phases": ["oracle"], "parameters": 4000}
    suite["languages"] = {"dyck": {"data": {"language": "dyck", "m": 3}}}
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))
    flags = tiny_flags(model__phases=["oracle"])
    commands = [
        ["fit.txt", "fit", *flags, "--run_dir", "run"],
        ["report.txt", "report", "run", "--out", "report.html"],
        ["generate.txt", "generate", *flags, "--out", "data"],
        ["predictions.jsonl", "predict", "run", "data/test.jsonl", "--json"],
        ["score.json", "score", "data", "predictions.jsonl", "--json"],
        ["compare.txt", "compare", "--suite", "suite.yaml", "--backbones", "lstm", "--out", "out"],
    ]
    subprocess.run(
        [sys.executable, "-c", COMMANDS, json.dumps(commands)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "fork")},
        check=True,
    )

    assert "val/bottom_accuracy" in (tmp_path / "run/metrics.jsonl").read_text()
    for path in ("run/result.json", "score.json"):
        result = json.loads((tmp_path / path).read_text())
        for side in ("test", "baseline"):
            breakdown = result["breakdown"][side]
            expected = breakdown["by_slot"]["stack_occupied"]["0"]
            assert result[side]["bottom_accuracy"] == pytest.approx(expected)
            assert breakdown["by_length"]["bottom_accuracy"]
            assert list(breakdown["by_depth"]["bottom_accuracy"]) == ["1", "2", "3"]
    assert MEANING in (tmp_path / "report.html").read_text()
    assert "bottom_accuracy" in (tmp_path / "out/compare.csv").read_text()


@pytest.mark.parametrize(
    ("name", "public", "head"),
    [
        ("classification_accuracy", metrics.ClassificationAccuracy, "recognize"),
        ("lm_accuracy", metrics.LMMaskAccuracy, "symbol"),
        ("state_accuracy", metrics.StateAccuracy, "state"),
        ("stack_accuracy", lambda: metrics.StackAccuracy("slots"), "stack"),
        ("stack_occupied", lambda: metrics.StackAccuracy("occupied"), "stack"),
        ("stack_exact", lambda: metrics.StackAccuracy("exact"), "stack"),
    ],
)
@torch.no_grad()
def test_training_and_the_public_class_compute_by_the_same_entry(monkeypatch, name, public, head):
    data, module = built(tiny(data__language="wcwr", model__phases=["joint"]))
    batches = data.batches(Request("test", (head,)))

    def both_scores():
        of_training, of_user = module.eval().new_metrics(batches.origin), public()
        for batch in batches.evaluation():
            module.score(batch, of_training)
            target = batch.allowed if head == "symbol" else batch.targets[head]
            of_user.update(module(batch.tokens, batch.lengths)[head], target)
        return of_training.compute().scores[name], of_user.compute().item()

    score, public_score = both_scores()
    assert public_score == pytest.approx(score)
    entry = METRICS[name]
    monkeypatch.setitem(METRICS, name, replace(entry, sums=lambda answers: entry.sums(answers) + 1))
    edited, public_edited = both_scores()
    assert public_edited == pytest.approx(edited) and edited > score


def test_an_entry_must_name_a_baseline_of_its_head():
    with pytest.raises(ValueError, match="state_accuracy: its head and baseline"):
        replace(METRICS["state_accuracy"], baseline="bigram")


def test_the_table_and_the_configs_that_read_it_import_no_torch():
    code = "import sys, pdabench.config.oracle; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
