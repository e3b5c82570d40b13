"""The search, and the rule for convergence."""

import math

import pytest
from helpers import fit_tiny
from hypothesis import given
from hypothesis import strategies as st

from pdabench.analysis.convergence import Point, validation_curve, why_not_levelled
from pdabench.analysis.selection import Validation, pick
from pdabench.experiments.cell_plan import rates_around
from pdabench.experiments.search import Choice, search
from pdabench.runs.finished import load_run
from pdabench.runs.folder import RunFolder

LADDER = [float(f"{digit}e{power}") for power in range(-6, 2) for digit in (1, 3)]


def searched(result, depths=(1, 2)):
    ended = {}
    while missing := set((state := search(ended, depths, [0.003, 0.01, 0.03])).needed) - set(ended):
        ended |= {choice: result(choice) for choice in missing}
    return state


@given(st.sampled_from(LADDER[4:-3]), st.sampled_from([1, 2]), st.booleans())
def test_the_search_widens_until_it_has_the_best_rate_inside(best, depth, diverges_above):
    def result(choice):
        score = -abs(math.log(choice.rate / best)) - 10 * (choice.layers != depth)
        return None if diverges_above and choice.rate > max(best, 0.003) else Validation(score, 1)

    state, at = searched(result), LADDER.index(best)
    assert state.picked == (depth, best) and not state.is_at_an_edge
    rates = sorted(choice.rate for choice in state.needed if choice.layers == depth)
    assert rates == LADDER[min(at - 1, 7) : max(at + 1, 9) + 1]
    assert len(state.needed) == len(rates) + 3


def test_runs_at_chance_do_not_widen_the_search_and_divergence_lowers_the_rate():
    state = searched(lambda choice: Validation(0.5 + choice.rate / 10, 1))
    assert len(state.needed) == 6 and state.picked.rate == 0.01
    assert searched(lambda choice: Validation(1, 1) if choice.rate < 0.001 else None).picked
    assert searched(lambda choice: None).picked is None
    assert rates_around(0.02) == [0.01, 0.02, 0.03]


def test_solving_comes_first_then_the_longer_strings_and_then_the_steps():
    outcomes = {
        Choice(2, 0.003): Validation(0.9999, 0.01, long_score=0.9999),
        Choice(2, 0.01): Validation(0.999, 0.01, solved=1, steps=125, long_score=0.8),
        Choice(1, 0.01): Validation(0.996, 0.02, solved=1, steps=900, long_score=0.99),
    }
    assert searched(lambda c: outcomes.get(c, Validation(0.2, 1))).picked == (1, 0.01)
    outcomes[Choice(2, 0.01)] = outcomes[Choice(2, 0.01)]._replace(long_score=0.9895)
    assert searched(lambda c: outcomes.get(c, Validation(0.2, 1))).picked == (2, 0.01)


def test_a_tie_goes_to_more_seeds_and_with_no_score_the_loss_decides():
    assert pick({"few": Validation(0.9, 0.1, 1), "many": Validation(0.9, 0.2, 3)}) == "many"
    assert pick({"low": Validation(None, 0.1, 1), "high": Validation(None, 0.2, 3)}) == "low"
    assert pick({"diverged": None}) is None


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
    assert why_not_levelled(rising).startswith("its score still improved")
    assert not why_not_levelled(simulated(lambda d: 0.8 - 0.5 * 0.5**d, RATES[schedule]))


def test_a_flat_score_is_not_enough():
    crawling = simulated(lambda done: 0.25 + 1e-5 * done, RATES["constant"])
    assert why_not_levelled(crawling) == "its loss still fell"
    for epochs, steps in ((1, 5000), (4, 5000), (30, 10)):
        flat = simulated(lambda done: 0.25 if done else 0, RATES["constant"], epochs, steps)
        assert why_not_levelled(flat) == "it is too short to tell"


def test_real_runs_that_are_cut_short_have_not_converged(tmp_path):
    def reason(name, **changes):
        recipe = {"model__schedule": "cosine", "model__patience": None, "model__lr": 0.03}
        sizes = {"data__train_size": 1600, "data__val_size": 200, "data__batch_size": 16}
        sizes |= {"data__max_length": 24, "trainer__max_epochs": 12}
        fit_tiny(tmp_path / name, model__phases=["oracle"], **recipe | sizes | changes)
        curve = validation_curve(load_run(RunFolder(tmp_path / name)), "stack_exact")
        return why_not_levelled(curve), curve

    why, whole = reason("whole", trainer__max_epochs=5)
    assert not why and why_not_levelled(whole[:2])
    assert reason("few steps", trainer__limit_train_batches=5)[0] == "it is too short to tell"
    why, slow = reason("slow", model__lr=0.002)
    assert abs(slow[-1].score - slow[-2].score) < 0.005 and slow[-1].score < whole[-1].score - 0.02
    assert why.startswith("its score still improved")
