"""DuSell and Chiang's five context-free languages, as PCFGs with their parameters.

A repetition with a mean of n goes on with probability n / (n + 1). Most derivations of the last
two grammars never end, so probabilities are those among the derivations that do.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from pdabench.formal.builtin import paper as languages
from pdabench.formal.grammars.grammar import Grammar, GrammarLanguage
from pdabench.formal.grammars.rules import Production, Symbol
from pdabench.formal.language import Language, PDALanguage
from pdabench.formal.pda import Automaton, Transition

Rules = Iterator[tuple[str, str, float]]
"""Each is a left side, a right side with a character for each symbol, and a probability."""

_BRACKETS = (("(", ")"), ("[", "]"))


def _goes_on(mean: float) -> float:
    return mean / (mean + 1)


def _either(left: str, probability: float, first: str, second: str) -> Rules:
    yield from ((left, first, probability), (left, second, 1 - probability))


def _reversal(*middles: str) -> Rules:
    yield from (("S", f"{bit}S{bit}", _goes_on(60) / 2) for bit in "01")
    yield from (("S", middle, (1 - _goes_on(60)) / len(middles)) for middle in middles)


def _padded_reversal() -> Rules:
    yield from _reversal("A", "B")
    yield from _either("A", _goes_on(30), "0A", "")
    yield from _either("B", _goes_on(30), "1B", "")


def _brackets(nests: float, nested: str, innermost: str) -> Rules:
    for left, right in _BRACKETS:
        yield "T", left + nested + right, nests / len(_BRACKETS)
        yield "T", left + innermost + right, (1 - nests) / len(_BRACKETS)


def _dyck() -> Rules:
    yield from _either("S", _goes_on(1), "ST", "T")
    yield from _brackets(_goes_on(40 - 1), "S", "")


def _hardest() -> Rules:
    """Yield Greibach's grammar: one item of each list that `;` ends is a piece of a Dyck string."""
    yield from (("H", "R$QSL;", 1), ("L", "M,U", 1), ("R", "U,N", 1))
    yield from _either("M", _goes_on(0.5), ",VM", "")
    yield from _either("N", _goes_on(0.5), "NV,", "")
    yield from _either("U", _goes_on(0.5), "WU", "")
    yield from _either("V", _goes_on(2 - 1), "WV", "W")
    yield from (("W", symbol, 1 / 5) for symbol in "()[]$")
    yield from _either("Q", 0.25, "L;R", "")
    yield from _either("S", _goes_on(1.5), "SQT", "T")
    yield from _brackets(_goes_on(3), "QSQ", "Q")


def _dyck_machine(m: int) -> PDALanguage:
    """Return Dyck's automaton without the empty string, which the grammar does not have."""
    moves = [
        Transition(state, a, (), "q0", (a,)) for state in ("start", "q0") for a, _ in _BRACKETS
    ]
    moves += [Transition("q0", right, (left,), "q0", ()) for left, right in _BRACKETS]
    opens, closes = zip(*_BRACKETS, strict=True)
    automaton = Automaton(
        transitions=tuple(moves),
        initial="start",
        final=frozenset(["q0"]),
        final_top=languages.BOTTOM,
        depth=m,
        alphabet=opens + closes,
        stack_symbols=opens,
        labels={"start": "q0"},
    )
    return languages.canonical("dyck", automaton, closes)


_RULES: dict[str, Callable[[], Rules]] = {
    "marked-reversal": lambda: _reversal("#"),
    "unmarked-reversal": lambda: _reversal(""),
    "padded-reversal": _padded_reversal,
    "dyck": _dyck,
    "hardest-cfl": _hardest,
}
_MACHINES = {"marked-reversal": languages.marked_reversal, "dyck": _dyck_machine}


def cfl(name: str, slots: int, is_bounded: bool) -> Language:
    """Return one of DuSell and Chiang's languages.

    With a bound, its strings are drawn uniformly.
    """
    full_name, productions = f"cfl/{name}", _productions(_RULES[name]())
    if name not in _MACHINES:
        grammar = Grammar(productions, must_end=True)
        return GrammarLanguage.of(full_name, grammar, "no deterministic automaton accepts it")
    language = replace(_MACHINES[name](slots), name=full_name)
    if is_bounded:
        return language
    grammar = Grammar(productions, language.alphabet, must_end=True)
    return replace(languages.unbounded(language), distribution=grammar, pcfg=grammar)


def _productions(rules: Iterable[tuple[str, str, float]]) -> list[Production]:
    return [
        Production(left, tuple(Symbol(c, not c.isupper()) for c in right), probability=probability)
        for left, right, probability in rules
    ]
