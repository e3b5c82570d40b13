"""The paper's four canonical languages, each a table of transitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pdabench.formal.engine import Engine
from pdabench.formal.pda import Automaton, Transition

BOTTOM = "⊥"


@dataclass(frozen=True)
class Language:
    """An automaton, and what its table does not say."""

    name: str
    automaton: Automaton
    slot_size: int
    """|S| in the model's width α(|Q| + m|S|)."""
    closers: tuple[str, ...] = ()
    """Where the language has brackets, the one that closes each stack symbol."""
    corpus: Callable[[], Sequence[Sequence[str]]] | None = None
    """A fixed set of strings, used instead of sampling."""
    complete: Callable[[list[str]], list[str]] = field(default=lambda words: words)
    """Turns the words that a person writes into the symbols that the automaton reads."""
    padding_state: bool = False
    """Where padding is labelled, it has a state of its own and no end token comes before it."""

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.automaton)


def dyck(k: int, m: int) -> Language:
    opens = tuple(f"({kind}" for kind in range(k))
    closes = tuple(f"){kind}" for kind in range(k))
    transitions = [Transition("q0", left, (), "q0", (left,)) for left in opens]
    for left, right in zip(opens, closes, strict=True):
        transitions.append(Transition("q0", right, (left,), "q0", ()))
    automaton = Automaton(
        transitions=tuple(transitions),
        initial="q0",
        final=frozenset(["q0"]),
        final_top=BOTTOM,
        depth=m,
        alphabet=opens + closes,
        stack_symbols=opens,
    )
    return _canonical("dyck", automaton, closes)


def anbn(m: int) -> Language:
    automaton = Automaton(
        transitions=(
            Transition("push", "a", (), "push", ("a",)),
            Transition("push", "b", ("a",), "pop", ()),
            Transition("pop", "b", ("a",), "pop", ()),
            Transition("pop", "a", (BOTTOM,), "push", ("a", BOTTOM)),
        ),
        initial="push",
        final=frozenset(["push", "pop"]),
        final_top=BOTTOM,
        depth=m,
        alphabet=("a", "b"),
        stack_symbols=("a",),
    )
    return _canonical("anbn", automaton)


def parity() -> Language:
    automaton = Automaton(
        transitions=(
            Transition("even", "0", (), "odd", ()),
            Transition("even", "1", (), "even", ()),
            Transition("odd", "0", (), "even", ()),
            Transition("odd", "1", (), "odd", ()),
        ),
        initial="even",
        final=frozenset(["even"]),
        depth=0,
        alphabet=("0", "1"),
        stack_symbols=(),
    )
    return _canonical("parity", automaton)


def wcwr(k: int, m: int, n: int | None) -> Language:
    """The states count the blocks where `n` bounds them."""
    symbols = tuple(str(symbol) for symbol in range(k))
    blocks = range(n or 1)
    transitions = []
    for block in blocks:
        push, pop = f"push{block}", f"pop{block}"
        next_push = f"push{block + 1}" if n else push
        for symbol in symbols:
            transitions.append(Transition(push, symbol, (), push, (symbol,)))
            transitions.append(Transition(push, "c", (symbol,), pop, (symbol,)))
            transitions.append(Transition(pop, symbol, (symbol,), pop, ()))
            if block + 1 != n:
                transitions.append(Transition(pop, symbol, (BOTTOM,), next_push, (symbol, BOTTOM)))
    automaton = Automaton(
        transitions=tuple(transitions),
        initial="push0",
        final=frozenset(f"pop{block}" for block in blocks),
        final_top=BOTTOM,
        depth=m,
        alphabet=(*symbols, "c"),
        stack_symbols=symbols,
        labels={f"{label}{block}": label for label in ("push", "pop") for block in blocks},
    )
    return _canonical("wcwr", automaton)


def _canonical(name: str, automaton: Automaton, closers: tuple[str, ...] = ()) -> Language:
    # The paper's footnote 4 sizes a slot for the alphabet, the bottom marker and "empty".
    return Language(name, automaton, len(automaton.alphabet) + 2, closers)
