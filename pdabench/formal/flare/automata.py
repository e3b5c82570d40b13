"""FLaRe's ten languages that have a deterministic automaton."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pdabench.formal import languages
from pdabench.formal.flare.drawing import Drawn, bits
from pdabench.formal.language import Language, PDALanguage
from pdabench.formal.languages import BOTTOM
from pdabench.formal.pda import Automaton, Transition
from pdabench.formal.strings import NO_SYMBOL, Array, Strings
from pdabench.formal.trace import Trace

_FIVE = tuple("01234")
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_STACK_ALPHABET = ("0", "1", "PUSH", "POP", "#")


def _finite(moves: Iterable[Sequence[str]], final: Iterable[str]) -> Automaton:
    """Build an automaton from (state, symbol, next state). The first move's state starts."""
    transitions = tuple(Transition(a, symbol, (), b, ()) for a, symbol, b in moves)
    return Automaton(
        transitions=transitions,
        initial=transitions[0].source,
        final=frozenset(final),
        depth=0,
        alphabet=tuple(sorted({move.read or "" for move in transitions})),
        stack_symbols=(),
    )


def _even_pairs(m: int) -> Automaton:
    """Accept an even number of 01 and 10, which means that the first and last symbols are equal."""
    moves = [("start", bit, f"{bit}…{bit}") for bit in "01"]
    moves += [(f"{a}…{b}", bit, f"{a}…{bit}") for a in "01" for b in "01" for bit in "01"]
    return _finite(moves, ["start", "0…0", "1…1"])


def _repeat_01(m: int) -> Automaton:
    return _finite([("even", "0", "odd"), ("odd", "1", "even")], ["even"])


def _parity(m: int) -> Automaton:
    kept = [("even", "0", "even"), ("odd", "0", "odd")]
    return _finite([*kept, ("even", "1", "odd"), ("odd", "1", "even")], ["odd"])


def _first(m: int) -> Automaton:
    return _finite([("start", "1", "rest"), ("rest", "0", "rest"), ("rest", "1", "rest")], ["rest"])


def _cycle_navigation(m: int) -> Automaton:
    steps = {"<": -1, "=": 0, ">": 1}
    moves = [(at, move, _FIVE[(int(at) + by) % 5]) for at in _FIVE for move, by in steps.items()]
    return _finite([*moves, *((at, at, "done") for at in _FIVE)], ["done"])


def _modular_arithmetic(m: int) -> Automaton:
    """Accept an expression and its value modulo 5, evaluated from left to right."""
    moves = [("start", digit, digit) for digit in _FIVE]
    for value in _FIVE:
        moves += [(value, "=", f"{value}="), (f"{value}=", value, "done")]
        for sign, operation in _OPERATIONS.items():
            moves.append((value, sign, value + sign))
            moves += [(value + sign, d, _FIVE[operation(int(value), int(d)) % 5]) for d in _FIVE]
    return _finite(moves, ["done"])


def _dyck_2_3(m: int) -> Automaton:
    """Accept Dyck-(2,3). The language has a bound of its own, so the states count the depth."""
    moves = []
    for depth, kind in ((depth, kind) for depth in range(3) for kind in "01"):
        moves.append(Transition(str(depth), f"({kind}", (), str(depth + 1), (f"({kind}",)))
        moves.append(Transition(str(depth + 1), f"){kind}", (f"({kind}",), str(depth), ()))
    return replace(
        languages.dyck(2, m).automaton,
        transitions=tuple(moves),
        initial="0",
        final=frozenset("0"),
        labels=dict.fromkeys("0123", "q0"),
    )


def _majority(m: int) -> Automaton:
    """Accept more 1s than 0s. The stack holds the surplus of the commoner bit."""
    moves = [Transition("q0", a, (top,), "q0", (a, top)) for a in "01" for top in (a, BOTTOM)]
    moves += [Transition("q0", bit, (other,), "q0", ()) for bit, other in ("01", "10")]
    return Automaton(
        transitions=tuple(moves),
        initial="q0",
        final=frozenset(["q0"]),
        final_top="1",
        depth=m,
        alphabet=("0", "1"),
        stack_symbols=("0", "1"),
    )


def _draw_majority(length: int, rng: np.random.Generator) -> Iterable[str]:
    ones = rng.integers(length // 2 + 1, length + 1)
    return np.where(rng.permutation(length) < ones, "1", "0").tolist()


def _stack_manipulation(m: int) -> Automaton:
    """Accept a stack from its bottom, operations on it, #, and the result from its top."""
    moves = []
    for state in ("fill", "operate"):
        moves += [Transition(state, "PUSH", (), "push", ()), Transition(state, "#", (), "read", ())]
        moves += [Transition(state, "POP", (bit,), "operate", ()) for bit in "01"]
    for bit in "01":
        moves.append(Transition("fill", bit, (), "fill", (bit,)))
        moves.append(Transition("push", bit, (), "operate", (bit,)))
        moves.append(Transition("read", bit, (bit,), "read", ()))
    return Automaton(
        transitions=tuple(moves),
        initial="fill",
        final=frozenset(["read"]),
        final_top=BOTTOM,
        depth=m,
        alphabet=_STACK_ALPHABET,
        stack_symbols=("0", "1"),
    )


def _draw_stack_manipulation(length: int, rng: np.random.Generator) -> Iterable[str]:
    """Draw a string. A bit of the first stack takes two symbols in all, and a pushed one three."""
    choices = range((length - 1) % 2, (length - 1) // 3 + 1, 2)
    pushed = list(bits(choices[rng.integers(len(choices))], rng))
    stack = list(bits((length - 1 - 3 * len(pushed)) // 2, rng))
    symbols, pops = stack.copy(), iter(rng.random(length) < 0.5)
    while (is_pop := stack and next(pops)) or pushed:
        if is_pop:
            symbols.append("POP")
            stack.pop()
        else:
            stack.append(pushed.pop())
            symbols += ["PUSH", stack[-1]]
    return [*symbols, "#", *reversed(stack)]


@dataclass(frozen=True, kw_only=True)
class FlareAutomaton(PDALanguage):
    negative_examples = Language.negative_examples


@dataclass(frozen=True, kw_only=True)
class _StackManipulation(FlareAutomaton):
    def annotation(self, strings: Strings, with_stacks: bool = True) -> Trace:
        """Give the next symbols as FLaRe's files have them, though the metrics use the language's.

        Its files allow POP at the very start, and no PUSH after a string's last operation that
        is one. So they depend on what follows, which no model could know.
        """
        trace = super().annotation(strings, with_stacks)
        if self.automaton.is_bounded:
            return trace
        push, pop = (_STACK_ALPHABET.index(name) for name in ("PUSH", "POP"))
        tokens = np.pad(strings.tokens, ((0, 0), (0, 1)), constant_values=NO_SYMBOL)
        is_position = np.arange(tokens.shape[1]) <= strings.lengths[:, None]
        no_more_pushes: Array = ((tokens == push)[:, ::-1].cumsum(axis=1) == 0)[:, ::-1]
        is_accepted = trace.accepted.repeat(strings.lengths + 1)
        operates = trace.states == self.automaton.state_labels.index("operate")
        allowed = trace.mask_table[trace.masks]
        allowed[is_accepted & operates & no_more_pushes[is_position], push] = False
        allowed[trace.starts[trace.accepted], pop] = True
        classes = np.arange(allowed.shape[1])
        table = (np.arange(2 ** len(classes))[:, None] >> classes & 1).astype(bool)
        return replace(trace, masks=allowed @ 2**classes, mask_table=table)


AUTOMATA: dict[str, Callable[[int], Automaton]] = {
    "even-pairs": _even_pairs,
    "repeat-01": _repeat_01,
    "parity": _parity,
    "cycle-navigation": _cycle_navigation,
    "modular-arithmetic-simple": _modular_arithmetic,
    "dyck-2-3": _dyck_2_3,
    "first": _first,
    "majority": _majority,
    "stack-manipulation": _stack_manipulation,
    "marked-reversal": lambda m: languages.marked_reversal(m).automaton,
}
_DISTRIBUTIONS = {
    "majority": Drawn(("0", "1"), lambda n: n >= 1, _draw_majority),
    "stack-manipulation": Drawn(
        _STACK_ALPHABET, lambda n: n not in (0, 2), _draw_stack_manipulation
    ),
}


def flare_automaton(name: str, slots: int, is_bounded: bool) -> PDALanguage:
    automaton = AUTOMATA[name](slots)
    language = (_StackManipulation if name == "stack-manipulation" else FlareAutomaton)(
        name=f"flare/{name}",
        automaton=automaton,
        slot_size=len(automaton.alphabet) + 2,
        closers=(")0", ")1") if name == "dyck-2-3" else (),
        distribution=None if is_bounded else _DISTRIBUTIONS.get(name),
    )
    return language if is_bounded else languages.unbounded(language)
