"""DuSell and Chiang's five context-free languages, as PCFGs with their parameters.

Most derivations of `dyck` and `hardest_cfl` do not terminate, so probabilities are conditioned on
termination.
"""

from collections.abc import Iterable
from dataclasses import replace

from pdabench.formal.builtin.paper import BOTTOM, canonical, marked_reversal_automaton
from pdabench.formal.grammars.grammar import Grammar, GrammarLanguage
from pdabench.formal.grammars.rules import Production, Symbol
from pdabench.formal.language import Language, PDALanguage
from pdabench.formal.pda import Automaton, Transition

Rules = Iterable[tuple[str, str, float]]
"""Each is a left side, a right side with a character for each symbol, and a probability."""

_BRACKETS = (("(", ")"), ("[", "]"))


def marked_reversal(m: int, is_bounded: bool) -> Language:
    """Return w # wʳ, where w is a string of bits."""
    language = canonical("cfl/marked-reversal", marked_reversal_automaton(m, is_bounded))
    return _drawn_by_grammar(language, _reversal("#"))


def unmarked_reversal() -> Language:
    """Return w wʳ, where w is a string of bits."""
    return _without_labels("cfl/unmarked-reversal", _reversal(""))


def padded_reversal() -> Language:
    """Return w aᵖ wʳ, where w is a string of bits and a is one bit."""
    rules = [
        *_reversal("A", "B"),
        *_either("A", _repeat_probability(30), "0A", ""),
        *_either("B", _repeat_probability(30), "1B", ""),
    ]
    return _without_labels("cfl/padded-reversal", rules)


def dyck(m: int, is_bounded: bool) -> Language:
    """Return the balanced strings over two types of bracket, without the empty string."""
    opens, closes = zip(*_BRACKETS, strict=True)
    moves = [
        Transition(state, left, (), "q0", (left,)) for state in ("start", "q0") for left in opens
    ]
    moves += [Transition("q0", right, (left,), "q0", ()) for left, right in _BRACKETS]
    automaton = Automaton(
        transitions=tuple(moves),
        initial="start",
        final=frozenset(["q0"]),
        final_top=BOTTOM,
        depth=m,
        is_bounded=is_bounded,
        alphabet=opens + closes,
        stack_symbols=opens,
        labels={"start": "q0"},
    )
    rules = [
        *_either("S", _repeat_probability(1), "ST", "T"),
        *_brackets(_repeat_probability(40 - 1), "S", ""),
    ]
    return _drawn_by_grammar(canonical("cfl/dyck", automaton, closes), rules)


def hardest_cfl() -> Language:
    """Return Greibach's hardest context-free language.

    A string is a sequence of lists, each ended by `;`. One item from each list, concatenated, must
    form a Dyck string.
    """
    rules = [
        ("H", "R$QSL;", 1),
        ("L", "M,U", 1),
        ("R", "U,N", 1),
        *_either("M", _repeat_probability(0.5), ",VM", ""),
        *_either("N", _repeat_probability(0.5), "NV,", ""),
        *_either("U", _repeat_probability(0.5), "WU", ""),
        *_either("V", _repeat_probability(2 - 1), "WV", "W"),
        *(("W", symbol, 1 / 5) for symbol in "()[]$"),
        *_either("Q", 0.25, "L;R", ""),
        *_either("S", _repeat_probability(1.5), "SQT", "T"),
        *_brackets(_repeat_probability(3), "QSQ", "Q"),
    ]
    return _without_labels("cfl/hardest-cfl", rules)


def _repeat_probability(mean: float) -> float:
    """Return the probability of one more repetition that gives this mean number of them."""
    return mean / (mean + 1)


def _either(left: str, probability: float, first: str, second: str) -> Rules:
    """Return two alternatives, of which the first has this probability."""
    return [(left, first, probability), (left, second, 1 - probability)]


def _reversal(*middles: str) -> Rules:
    """Return the rules of a string of bits, one of `middles`, and the string reversed."""
    repeats = _repeat_probability(60)
    rules = [("S", f"{bit}S{bit}", repeats / 2) for bit in "01"]
    return rules + [("S", middle, (1 - repeats) / len(middles)) for middle in middles]


def _brackets(probability: float, nested: str, innermost: str) -> Rules:
    """Yield T's rules: brackets around `nested` with this probability, or around `innermost`."""
    for left, right in _BRACKETS:
        yield "T", left + nested + right, probability / len(_BRACKETS)
        yield "T", left + innermost + right, (1 - probability) / len(_BRACKETS)


def _without_labels(name: str, rules: Rules) -> Language:
    grammar = Grammar(_productions(rules), must_end=True)
    return GrammarLanguage.of(name, grammar, "no deterministic automaton accepts it")


def _drawn_by_grammar(language: PDALanguage, rules: Rules) -> Language:
    """Let a PCFG draw the language's strings. Under a bound they are drawn uniformly instead."""
    if language.automaton.is_bounded:
        return language
    grammar = Grammar(_productions(rules), language.alphabet, must_end=True)
    return replace(language, distribution=grammar, pcfg=grammar)


def _productions(rules: Rules) -> list[Production]:
    """Convert rules to productions. Capital letters are nonterminals."""
    return [
        Production(left, tuple(Symbol(c, not c.isupper()) for c in right), probability=probability)
        for left, right, probability in rules
    ]
