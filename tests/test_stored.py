"""Run folders as each released format wrote them. They are never regenerated."""

import json
import shutil

import pytest
from helpers import ROOT

FORMATS = sorted((ROOT / "tests/stored").glob("format-*"))


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_stored_runs_are_tested_resumed_and_reported(cli, tmp_path, stored):
    shutil.copytree(stored, tmp_path / "runs")
    expected = json.loads((stored / "finished/result.json").read_text())["test"]
    tested = cli("test", "runs/finished", "--json")
    assert json.loads(tested.out)["test"] == pytest.approx(expected, abs=1e-3) and not tested.err

    resumed = cli("fit", "--config", "runs/unfinished/config.yaml", "--run_dir", "runs/unfinished")
    assert resumed.status == 0 and "resuming after 1 epochs" in resumed.err
    result = json.loads((tmp_path / "runs/unfinished/result.json").read_text())
    assert result["test"]["perplexity"] == pytest.approx(expected["perplexity"], abs=1e-3)
    assert "compares 1 runs" in cli("report", "runs/finished", "--out", "page.html").out
