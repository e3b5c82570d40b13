"""The shipped suites and their results: their versions, and the answers that are known."""

import json
import math
import re
from functools import cache

import pytest
from helpers import ROOT
from reference_runs import picks_on_made_up_runs

from pdabench.config.identity import digest
from pdabench.config.keys import settings_of
from pdabench.config.resolve import validate
from pdabench.data.base_datamodule import data_module_of
from pdabench.experiments.stored_cells import code_change_since, read_cells
from pdabench.experiments.suite import SCALES, read_suite
from pdabench.pages.suite.leaderboard import leaderboard

VERSIONS = json.loads((ROOT / "tests/suite_versions.json").read_text())
OF_THE_FIELD = ("final-answer", "groups", "recall", "chomsky")
FILES = sorted(ROOT.glob("suites/results/*.json"))


def fingerprint_of(name):
    """A digest of a suite's settings, of its rule of search, and of a sample of its strings."""
    parts = [picks_on_made_up_runs()]
    for scale in ("quick", "full"):
        suite = read_suite(name, scale)
        parts += [suite.plan(language, "lstm", {}).conditions for language in suite.languages]
    for language in (suite := read_suite(name)).languages:
        plan = suite.plan(language, "lstm", {})
        few = {f"data.{split}_size": 12 for split in ("train", "val", "test", "long_val")}
        data = data_module_of(validate(settings_of(plan.config) | few))
        parts.append(data.contents_digest)
    return digest(parts)[:16]


@pytest.mark.filterwarnings("ignore::pdabench.errors.PdabenchWarning")
@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("suites/*.yaml"))])
def test_a_suite_changes_only_with_its_version(name):
    version, today = read_suite(name).version, fingerprint_of(name)
    assert VERSIONS.get(name, {}).get(str(version)) == today, (
        f"The strings or the protocol of {name} have changed. Raise its version, add the new "
        "fingerprint to tests/suite_versions.json, and run `make results`."
    )


@pytest.mark.filterwarnings("error::pdabench.errors.PdabenchWarning")
@pytest.mark.parametrize("scale", SCALES)
def test_every_language_of_stack_but_scan_is_tested_past_the_length_of_training(scale):
    suite = read_suite("stack", scale)
    tests = {language: suite.plan(language, "lstm", {}).long_test for language in suite.languages}
    assert not tests.pop("scan") and {test["data.score_after"] for test in tests.values()} == {40}
    assert sorted(tests) == ["anbn", "bracket_arithmetic", "dyck", "parity", "wcwr"]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_shipped_results_are_decided_and_those_of_todays_suite_and_code(path):
    suite, cells = read_suite(*path.stem.rsplit("-", 2)[:2]), read_cells(path)
    assert json.loads(path.read_text())["suite_version"] == suite.version
    for cell in cells:
        plan = suite.plan(cell.language, cell.backbone, {})
        assert (cell.key, cell.conditions, cell.step_limit) == (
            plan.key,
            plan.conditions,
            plan.method.steps,
        )
        seeds = 5 if suite.name in OF_THE_FIELD else 8
        assert [seed.seed for seed in cell.seeds] == list(range(seeds)) and not cell.failed_tests
        assert {run.layers for run in cell.search} == set(plan.method.layers)
        assert list(cell.code) == plan.code_parts and code_change_since(cell) == ""


@pytest.mark.parametrize("name", ["stack", "state-tracking", "final-answer", "groups", "recall"])
def test_a_shipped_row_has_every_language_so_that_the_scores_compare(name):
    paths = ROOT.glob(f"suites/results/{name}-quick-*.json")
    rows = {tuple(cell.language for cell in read_cells(path)) for path in paths}
    assert rows == {tuple(read_suite(name).languages)}


@cache
def shipped(suite, backbone, language):
    cells = read_cells(ROOT / f"suites/results/{suite}-quick-{backbone}.json")
    return next(cell for cell in cells if cell.language == language)


@pytest.mark.parametrize("language", ["parity", "even-pairs", "cycle-navigation", "S3", "A5"])
def test_shipped_results_say_that_the_lstm_tracks_a_state_at_any_length(language):
    seeds = shipped("state-tracking", "lstm", language).seeds
    assert sum(bool(seed.steps) and seed.scores["long"] >= 0.98 for seed in seeds) >= 7


@pytest.mark.parametrize(
    "known",
    [
        *[("state-tracking", name, "parity") for name in ("deltanet", "slstm")],
        ("state-tracking", "deltaproduct", "S3"),
        *[("stack", name, "dyck") for name in ("transformer", "lstm", "stack_rnn")],
    ],
    ids=" ".join,
)
def test_shipped_results_solve_what_is_known_to_be_solved(known):
    assert shipped(*known).solved >= 7


@pytest.mark.parametrize("backbone", ["mamba2", "transformer", "deltanet_positive"])
def test_shipped_results_are_at_chance_on_long_parity_where_theory_says_so(backbone):
    seeds = shipped("state-tracking", backbone, "parity").seeds
    assert max(seed.scores["long"] for seed in seeds) <= 0.55


def on_longer_strings(suite, backbone, language):
    return shipped(suite, backbone, language).scores("long").estimate.mean


@pytest.mark.parametrize(
    ("suite", "backbone", "language", "above", "below"),
    [
        ("final-answer", "lstm", "parity", 0.9, math.inf),
        ("final-answer", "deltanet", "parity", 0.9, math.inf),
        ("final-answer", "mamba2", "parity", 0, 0.56),
        ("final-answer", "lstm", "arithmetic", 0.95, math.inf),
        ("groups", "lstm", "S3", 0.98, math.inf),
        ("chomsky", "stack_rnn", "reverse-string", 0.95, math.inf),
        ("chomsky", "lstm", "reverse-string", 0, 0.8),
    ],
)
def test_shipped_results_give_the_fields_known_answers(suite, backbone, language, above, below):
    assert above < on_longer_strings(suite, backbone, language) < below


def test_shipped_results_say_that_deltanet_recalls_more_than_the_lstm():
    deltanet, lstm = (on_longer_strings("recall", name, "mqar") for name in ("deltanet", "lstm"))
    assert deltanet >= lstm + 0.3


def test_shipped_results_put_every_seed_of_deltaproduct_above_deltanet_on_s3():
    two, single = (
        [seed.scores["long"] for seed in shipped("groups", name, "S3").seeds]
        for name in ("deltaproduct", "deltanet")
    )
    assert min(two) > max(single)


def test_the_leaderboard_has_every_shipped_row(tmp_path):
    leaderboard().write(tmp_path / "index.html")
    page = (tmp_path / "index.html").read_text()
    texts = re.sub(r"(<[^>]*>)+", "|", page)
    for cell in (cell for path in FILES for cell in read_cells(path)):
        scores = cell.scores("long") or cell.scores("same")
        mean = scores.scaled(cell.chance).estimate.mean if cell.chance else scores.estimate.mean
        assert f"|{cell.solved}/{len(cell.seeds)}|{mean:.3f}|" in texts
    assert str(ROOT) not in page
