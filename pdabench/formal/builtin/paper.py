"""The paper's four canonical languages, and the marked reversal that later benchmarks share.

In each, `m` bounds the depth of the stack. If `is_bounded` is False the stack may be of any depth,
and its top `m` slots are labelled.
"""

from pdabench.formal.language import PDALanguage
from pdabench.formal.pda import Automaton, Transition

BOTTOM = "⊥"


def dyck(k: int, m: int, is_bounded: bool = True) -> PDALanguage:
    """Return the balanced strings over `k` types of bracket."""
    opens = tuple(f"({bracket}" for bracket in range(k))
    closes = tuple(f"){bracket}" for bracket in range(k))
    transitions = [Transition("q0", left, (), "q0", (left,)) for left in opens]
    for left, right in zip(opens, closes, strict=True):
        transitions.append(Transition("q0", right, (left,), "q0", ()))
    automaton = Automaton(
        transitions=tuple(transitions),
        initial="q0",
        final=frozenset(["q0"]),
        final_top=BOTTOM,
        depth=m,
        is_bounded=is_bounded,
        alphabet=opens + closes,
        stack_symbols=opens,
    )
    return canonical("dyck", automaton, closes)


def anbn(m: int, is_bounded: bool = True) -> PDALanguage:
    """Return the sequences of blocks aⁿbⁿ."""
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
        is_bounded=is_bounded,
        alphabet=("a", "b"),
        stack_symbols=("a",),
    )
    return canonical("anbn", automaton)


def parity() -> PDALanguage:
    """Return the strings of bits that have an even number of zeros."""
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
    return canonical("parity", automaton)


def wcwr(k: int, m: int, n: int | None, is_bounded: bool = True) -> PDALanguage:
    """Return the language of up to `n` blocks w c wʳ, whose states count the blocks."""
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
        is_bounded=is_bounded,
        alphabet=(*symbols, "c"),
        stack_symbols=symbols,
        labels={f"{label}{block}": label for label in ("push", "pop") for block in blocks},
    )
    return canonical("wcwr", automaton)


def marked_reversal_automaton(m: int, is_bounded: bool) -> Automaton:
    """Return the automaton of w # wʳ, where w is a string of bits."""
    transitions = [Transition("push", "#", (), "pop", ())]
    for bit in "01":
        transitions.append(Transition("push", bit, (), "push", (bit,)))
        transitions.append(Transition("pop", bit, (bit,), "pop", ()))
    return Automaton(
        transitions=tuple(transitions),
        initial="push",
        final=frozenset(["pop"]),
        final_top=BOTTOM,
        depth=m,
        is_bounded=is_bounded,
        alphabet=("0", "1", "#"),
        stack_symbols=("0", "1"),
    )


def canonical(name: str, automaton: Automaton, closers: tuple[str, ...] = ()) -> PDALanguage:
    """Return an automaton's language, with slots of the size that the paper gives them."""
    # The paper's footnote 4 sizes a slot for the alphabet, the bottom marker and "empty".
    slot_size = len(automaton.alphabet) + 2
    return PDALanguage(name=name, automaton=automaton, slot_size=slot_size, closers=closers)
