"""All ranks train and validate one model, from one config."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import PDABENCH, tiny_flags, weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cases")]

RANKS = "cases/numbers/ranks"
FIT = ["fit", *tiny_flags(model__phases=["oracle"])]


def on_two(*flags, before=""):
    """Through a shell, for its pipes."""
    command = f"{before} {shlex.join([*PDABENCH, *FIT])} --trainer.devices 2 {' '.join(flags)}"
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True, timeout=200)


def test_every_rank_has_the_config_that_came_through_pipes(cli):
    flags = "--config /dev/stdin --config <(echo 'seed: 3') --run_dir two"
    done = on_two(flags, before="echo 'model: {lr: 0.05}' |")
    assert done.returncode == 0, done.stderr
    cli(*FIT, "--model.lr", 0.05, "--seed", 3, "--run_dir", "one")
    torch.testing.assert_close(weights("two", 0), weights("one", 0), rtol=0, atol=1e-3)


def test_a_class_that_changes_the_current_folder_leaves_the_run_where_it_says():
    done = on_two(f"--model.backbone {RANKS}/lib/moves.py:Moves --run_dir run")
    assert done.returncode == 0 and Path("run/result.json").exists(), done.stderr


def test_a_class_that_skips_layers_trains():
    done = on_two(f"--model.backbone {RANKS}/skip.py:Skip --run_dir run")
    assert done.returncode == 0, done.stderr


def test_the_ranks_validate_the_model_that_is_saved(cli):
    flags = "--model.select_on test --data.test_size 600 --run_dir run"
    done = on_two(f"--model.backbone {RANKS}/centred.py:Centred", flags)
    assert done.returncode == 0, done.stderr
    result = json.loads(Path("run/result.json").read_text())
    rows = list(map(json.loads, Path("run/metrics.jsonl").read_text().splitlines()))
    kept = rows[result["phases"][0]["best_epoch"]]
    assert kept["test_epoch/perplexity"] == pytest.approx(result["test"]["perplexity"], rel=1e-6)


def test_the_error_of_another_rank_is_printed():
    source = Path(RANKS, "talks.py").read_text()
    fails = "import os\nassert os.environ.get('LOCAL_RANK') != '1', 'no such scratch folder'\n"
    Path("fails.py").write_text(fails + source)
    done = on_two("--model.backbone fails.py:Talks")
    assert done.returncode in (1, 2) and "no such scratch folder" in done.stderr


def test_what_a_class_prints_stays_out_of_the_json(cli):
    cli(*FIT, "--model.backbone", f"{RANKS}/talks.py:Talks", "--run_dir", "run")
    for command in ("test", "predict"):
        done = cli(command, "run", "--json", stdin="(0 )0")
        assert json.loads(done.out) and "building a GRU" in done.err
