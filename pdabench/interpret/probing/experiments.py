"""Which swaps a language and a model allow, and why not the others."""

from functools import partial

from pdabench.errors import InputError
from pdabench.formal.language import Language
from pdabench.interpret.probing.automaton_trials import LONGEST_EDIT, automaton_trials
from pdabench.interpret.probing.dyck_trials import dyck_trials
from pdabench.interpret.probing.interventions import SwapExperiment
from pdabench.interpret.probing.probed_model import Labelled, ProbedModel
from pdabench.interpret.probing.readouts import Readout


class NoSwapError(InputError):
    """Its message says why."""


def slot_experiment(
    language: Language, model: ProbedModel, train: Labelled, test: Labelled
) -> SwapExperiment:
    assert language.labels is not None
    states, symbols = len(language.labels.states), len(language.labels.stack_symbols)
    if not language.slots:
        raise NoSwapError("the language has no stack")
    if symbols < 2:
        raise NoSwapError("the stack has one kind of symbol, so a slot has nothing to swap")
    if model.read is None:
        raise NoSwapError("the symbol head, which shows what a swap does, has not been trained")
    readout: Readout = "valid symbols"
    draw = partial(automaton_trials, language, of_state=False)
    if language.closers and (language.bound or 0) >= 3:
        readout = "likeliest closer"
        draw = partial(dyck_trials, k=symbols, carries_state=model.sites.carries_state)
    if (trials := draw(test)) is None:
        raise NoSwapError(
            "no test string is deep enough"
            if readout == "likeliest closer"
            else _no_pair("one slot", "the valid next symbols")
        )
    return SwapExperiment(draw(train), trials, False, readout, symbols, states)


def state_experiment(
    language: Language, model: ProbedModel, train: Labelled, test: Labelled
) -> SwapExperiment:
    """Plan swaps of the state, read by the state head where no next symbol shows it."""
    assert language.labels is not None
    states, symbols = len(language.labels.states), len(language.labels.stack_symbols)
    if states < 2:
        raise NoSwapError("the automaton has one state")
    heads: dict[Readout, object] = {"valid symbols": model.read, "state head": model.read_state}
    if not any(heads.values()):
        raise NoSwapError("neither the symbol head nor the state head has been trained")
    for readout in filter(heads.get, heads):
        draw = partial(
            automaton_trials, language, of_state=True, by_state_head=readout == "state head"
        )
        if (trials := draw(test)) is not None:
            return SwapExperiment(draw(train), trials, True, readout, symbols, states)
    if model.read_state is None:
        why = _no_pair("the state", "the valid next symbols")
        raise NoSwapError(f"{why}, and the state head has not been trained")
    raise NoSwapError(_no_pair("the state", "a later state"))


def _no_pair(part: str, shown_by: str) -> str:
    return (
        f"no change of up to {LONGEST_EDIT} symbols in a test string was found that changes "
        f"{part} alone, and then {shown_by}"
    )
