"""The search, the rule for convergence, and the rule for who is ahead."""

import math

import pytest
from helpers import fit_tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pdabench.analysis import selection
from pdabench.analysis.cells import Cell, LanguageResults, SeedResult
from pdabench.analysis.convergence import Point, validation_curve, why_not_converged
from pdabench.experiments.search import RunKey, search
from pdabench.pages.suite.sentences import verdict
from pdabench.pages.suite.table import suite_table
from pdabench.runs.finished import load_run
from pdabench.runs.folder import RunFolder

LADDER = [float(f"{digit}e{power}") for power in range(-6, 2) for digit in (1, 3)]


@given(st.sampled_from(LADDER[2:-2]), st.booleans())
def test_the_search_widens_until_it_has_the_best_rate_inside(best, diverges_above):
    def result(rate):
        has_diverged = diverges_above and rate > best
        return None if has_diverged else selection.Validation(-abs(math.log(rate / best)), 1)

    tried = {rate: result(rate) for rate in (0.003, 0.01, 0.03)}
    while wider := selection.wider_rate(tried):
        tried[wider] = result(wider)
    at = LADDER.index(best)
    assert selection.best_rate(tried) == best
    assert sorted(tried) == LADDER[min(at - 1, 7) : max(at + 1, 9) + 1]


def test_a_tie_does_not_widen_the_search_and_the_score_comes_before_the_loss():
    tied = {rate: selection.Validation(1, rate) for rate in (1, 2, 3, 4)}
    assert (selection.best_rate(tied), selection.wider_rate(tied)) == (2, None)
    assert selection.best_rate(tied | {2: selection.Validation(0.9, 0)}) == 3
    assert selection.rates_around(0.02) == [0.01, 0.02, 0.03]


def test_a_tie_goes_to_more_seeds_and_with_no_score_the_loss_decides():
    found = selection.Validation
    assert selection.pick({"few": found(0.9, 0.1, 1), "many": found(0.9, 0.2, 3)}) == "many"
    assert selection.pick({"low": found(None, 0.1, 1), "high": found(None, 0.2, 3)}) == "low"
    assert selection.pick({"diverged": None}) is None


def test_a_rate_at_which_a_later_seed_diverges_gives_way_to_the_next_best():
    scores, ended = {0.001: 0.5, 0.003: 0.8, 0.01: 0.9, 0.03: 0.6}, {}
    while missing := set((state := search(ended, [0.001, 0.003, 0.01], [0, 1])).needed) - set(
        ended
    ):
        ended |= {key: selection.Validation(scores[key.rate], 1) for key in missing}
        ended |= dict.fromkeys(missing & {RunKey(0.01, 1)})
    assert state.picked == 0.003 and state.tried[0.01] is None
    assert set(ended) == {(rate, 0) for rate in scores} | {(0.01, 1), (0.003, 1)}


def simulated(score_after, rate_at, epochs=30, steps=200):
    """A run whose score depends on the sum of its learning rates alone."""
    done, curve = 0, []
    for epoch in range(1, epochs + 1):
        before, done = score_after(done), done + rate_at(epoch / epochs)
        now = score_after(done)
        curve.append(Point(epoch * steps, rate_at(epoch / epochs), now, 2 - now, 2 - before))
    return curve


RATES = {
    "constant": lambda share: 1,
    "cosine": lambda share: (1 + math.cos(math.pi * share)) / 2,
    "collapsing": lambda share: 1 if share <= 0.4 else 1e-4,
}


@pytest.mark.parametrize("schedule", RATES)
def test_a_decaying_rate_does_not_make_a_rising_curve_converged(schedule):
    rising = simulated(lambda done: 0.3 + 0.02 * done, RATES[schedule])
    assert schedule == "constant" or rising[-1].score - rising[-5].score < 0.002
    assert why_not_converged(rising).startswith("its score still improved")
    assert not why_not_converged(simulated(lambda d: 0.8 - 0.5 * 0.5**d, RATES[schedule]))


def test_a_flat_score_is_not_enough():
    crawling = simulated(lambda done: 0.25 + 1e-5 * done, RATES["constant"])
    assert why_not_converged(crawling) == "its loss still fell"
    for epochs, steps in ((1, 5000), (4, 5000), (30, 10)):
        flat = simulated(lambda done: 0.25 if done else 0, RATES["constant"], epochs, steps)
        assert why_not_converged(flat) == "it is too short to tell"


def test_real_runs_that_are_cut_short_have_not_converged(tmp_path):
    def reason(name, **changes):
        recipe = {"model__schedule": "cosine", "model__patience": None, "model__lr": 0.03}
        sizes = {"data__train_size": 1600, "data__val_size": 200, "data__batch_size": 16}
        sizes |= {"data__max_length": 24, "trainer__max_epochs": 12}
        fit_tiny(tmp_path / name, model__phases=["oracle"], **recipe | sizes | changes)
        curve = validation_curve(load_run(RunFolder(tmp_path / name)), "stack_exact")
        return why_not_converged(curve), curve

    why, whole = reason("whole", trainer__max_epochs=5)
    assert not why and why_not_converged(whole[:2])
    assert reason("few steps", trainer__limit_train_batches=5)[0] == "it is too short to tell"
    why, slow = reason("slow", model__lr=0.002)
    assert abs(slow[-1].score - slow[-2].score) < 0.005 and slow[-1].score < whole[-1].score - 0.02
    assert why.startswith("its score still improved")


def cell(backbone, scores, why="", **fields):
    curves = {"by_step": [], "by_length": {}, "baselines": {"same": 0.2}}
    seeds = [
        SeedResult(seed=n, scores={"same": score}, why_not_converged=why * (n == 1), **curves)
        for n, score in enumerate(scores)
    ]
    own = {"language": "dyck", "metric": "stack_exact", "parameters": 1, "lr": 1}
    return Cell(
        key=backbone, backbone=backbone, seeds=seeds, lengths={"same": (2, 40)}, **own | fields
    )


def ahead_of(cells):
    return [LanguageResults(cells).summary(one)["tests"]["same"]["ahead_of"] for one in cells]


SCORES = st.lists(st.integers(0, 100).map(lambda n: n / 101), min_size=3, max_size=3)


@pytest.mark.filterwarnings("ignore:Precision loss")
@given(SCORES, SCORES)
def test_ahead_is_scipys_paired_t_test_and_a_gap_that_matters(first, second):
    gap = (sum(first) - sum(second)) / 3
    expected = gap > 0.01 and stats.ttest_rel(first, second).pvalue < 0.05
    assert (ahead_of([cell("a", first), cell("b", second)])[0] == ["b"]) == expected


def test_a_cell_that_has_not_converged_is_marked_and_wins_or_loses_nothing():
    cells = [
        cell("rising", [0.99, 0.99, 0.98], "its loss still fell"),
        cell("good", [0.9, 0.91, 0.9]),
        cell("poor", [0.5, 0.52, 0.5]),
        cell("stuck", [0.2, 0.2, 0.21], "it is too short to tell"),
        cell("peeks", [1, 1, 1], sees_future=True),
    ]
    assert ahead_of(cells) == [[], ["poor"], [], [], []]
    assert verdict(LanguageResults(cells)) == (
        "At the lengths of training, good is ahead of poor. "
        "Not decided for rising and stuck, which did not converge."
    )
    files = {name: text.decode() for name, text in suite_table(cells).files().items()}
    assert files["compare.tex"].count("textbf") == 1 and "textbf{0.903" in files["compare.tex"]
    assert "rising {*}" in files["compare.tex"] and "good {*}" not in files["compare.tex"]
    converged = [line.split(",")[5] for line in files["compare.csv"].splitlines()]
    assert converged == ["converged", "False", "True", "True", "False", "True"]
    assert "one seed decides nothing" in verdict(LanguageResults([cell("a", [1]), cell("b", [0])]))
