"""Run folders as each released format wrote them. They are never regenerated."""

import json
import shutil

import pytest
from helpers import ROOT

FORMATS = sorted((ROOT / "tests/stored").glob("format-*"))
TASKS = sorted(ROOT.glob("tests/stored/format-*/tasks/*"))


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_stored_runs_are_tested_resumed_and_reported(cli, tmp_path, stored):
    shutil.copytree(stored, tmp_path / "runs")
    expected = json.loads((stored / "finished/result.json").read_text())["test"]
    tested = cli("test", "runs/finished", "--json")
    scores = json.loads(tested.out)["test"]
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert not tested.err

    resumed = cli("fit", "--config", "runs/unfinished/config.yaml", "--run_dir", "runs/unfinished")
    assert resumed.status == 0 and "resuming after 1 epochs" in resumed.err
    result = json.loads((tmp_path / "runs/unfinished/result.json").read_text())
    assert result["test"]["perplexity"] == pytest.approx(expected["perplexity"], abs=1e-3)
    assert "compares 1 runs" in cli("report", "runs/finished", "--out", "page.html").out


@pytest.mark.parametrize("stored", TASKS, ids=lambda path: path.name)
def test_stored_runs_of_other_tasks_and_backbones_score_as_they_did(cli, tmp_path, stored):
    shutil.copytree(stored, tmp_path / "run")
    expected = json.loads((stored / "result.json").read_text())["test"]
    tested = cli("test", "run", "--json", "--trust_code")
    assert not tested.err
    # The generative parser's scores rest on torch's random numbers.
    exact = {name: value for name, value in expected.items() if "generative" not in name}
    scores = json.loads(tested.out)["test"]
    assert {name: scores[name] for name in exact} == pytest.approx(exact, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_stored_probes_and_tests_are_reported(cli, tmp_path, stored):
    done = cli("report", stored / "tasks", "--out", "page.html", "--export", "files")
    assert "compares 5 runs" in done.out and not done.err
    for table in ("probes", "interventions", "other_tests", "parse", "grid"):
        assert len((tmp_path / f"files/{table}.csv").read_text().splitlines()) > 1
