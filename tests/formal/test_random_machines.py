"""The engine and the sampler on machines with ε-moves, dead ends and moves of several symbols."""

from collections import Counter
from dataclasses import replace

import numpy as np
from automata.fa.nfa import NFA
from brute_force import BruteForce, all_strings
from helpers import annotate
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import pdabench
from pdabench.errors import InputError
from pdabench.formal.files.machine import Machine
from pdabench.formal.language import PDALanguage
from pdabench.formal.pda import Automaton, Transition
from pdabench.formal.sampler import Sampler
from pdabench.formal.strings import Strings

STATES = st.sampled_from("ppqqr")
CELLS = st.sampled_from("xxxyZ")
LONGEST = 6


def clash(a, b):
    short = min(len(a.pop), len(b.pop))
    reads = a.read == b.read or None in (a.read, b.read)
    return a.source == b.source and reads and a.pop[:short] == b.pop[:short]


@st.composite
def machines(draw, deterministic=True):
    moves = st.builds(
        Transition,
        STATES,
        st.sampled_from(["a", "a", "b", "b", None]),
        st.sampled_from(["", "x", "x", "y", "Z", "Z", "xx", "xZ", "yx", "xyZ"]).map(tuple),
        STATES,
        st.lists(CELLS, max_size=3).map(tuple),
    )
    kept = []
    for move in draw(st.lists(moves, min_size=10, max_size=24 if deterministic else 12)):
        if not (deterministic and any(clash(move, other) for other in kept)):
            kept.append(move)
    return Automaton(
        transitions=tuple(kept),
        initial="p",
        depth=draw(st.integers(1, 4)),
        alphabet=("a", "b"),
        stack_symbols=("x", "y", "Z"),
        bottom="Z",
        final=frozenset(draw(st.sets(STATES, min_size=1, max_size=2))),
        accept=draw(st.sampled_from(["final_state", "empty_stack"])),
    )


@settings(max_examples=300)
@given(machines())
def test_acceptance_masks_and_counts_equal_brute_force(automaton):
    reference = BruteForce(automaton)
    try:
        language = PDALanguage(name="random", automaton=automaton)
        engine = language.engine
    except InputError as error:
        assume("loop of ε-moves" not in str(error))
        assert "empty" in str(error) and not reference.live(reference.start())
        return
    strings = all_strings("ab", LONGEST)
    expected = [reference.annotate(tokens) for tokens in strings]
    assert annotate(language, strings) == expected

    accepted = [r["tokens"] for r in expected if r["accepted"]]
    cells = Counter((reference.deepest(tokens), len(tokens)) for tokens in accepted)
    sampler = Sampler(engine.form, LONGEST, automaton.depth)
    counts = {(d, n): c for d, row in enumerate(sampler.counts) for n, c in enumerate(row) if c}
    assert counts == cells
    listed = [s for part in sampler.enumerate(list(cells)) for s in part.spell("ab")]
    assert sorted(listed) == sorted(accepted)
    if cells:
        depths, lengths = np.array(list(cells) * 3).T
        drawn = sampler.draw(lengths, depths, np.random.default_rng(0)).spell("ab")
        assert all(tokens in accepted for tokens in drawn)
        assert [(reference.deepest(s), len(s)) for s in drawn] == list(cells) * 3


@settings(max_examples=100)
@given(machines())
def test_no_bound_equals_a_bound_that_is_never_reached(automaton):
    unbounded = PDALanguage(name="random", automaton=replace(automaton, is_bounded=False))
    deep = PDALanguage(name="random", automaton=replace(automaton, depth=200))
    try:
        deep.engine  # noqa: B018
    except InputError:
        assume(False)
    strings = all_strings("ab", LONGEST)
    expected = annotate(deep, strings)
    assert annotate(unbounded, strings) == expected
    lengths = Counter(len(record["tokens"]) for record in expected if record["accepted"])
    assert unbounded.sampler(LONGEST).counts == [[lengths[n] for n in range(LONGEST + 1)]]

    trace = unbounded.run(Strings.from_lists([["ab".index(s) for s in row] for row in strings]))
    names = ["", *automaton.slot_labels]
    for record, start in zip(expected, trace.starts, strict=True):
        for stack, slots in zip(record["stacks"], trace.stacks[start:], strict=False):
            assert [names[code] for code in slots if code] == stack[-automaton.depth :]


def accepted_by_search(automaton, longest, deepest=9):
    """Every run is followed, as far as these bounds."""
    start = ((), automaton.initial, (automaton.bottom,))
    seen, pending, reference = {start}, [start], BruteForce(automaton)
    while pending:
        read, state, stack = pending.pop()
        for move in automaton.transitions:
            if move.source == state and stack[: len(move.pop)] == move.pop:
                longer = (*read, move.read) if move.read else read
                after = (longer, move.target, move.push + stack[len(move.pop) :])
                if len(longer) <= longest and len(after[2]) <= deepest and after not in seen:
                    seen.add(after)
                    pending.append(after)
        assume(len(seen) < 20_000)
    return {read for read, *configuration in seen if reference.accepting(configuration)}


@settings(max_examples=80)
@given(machines(deterministic=False))
def test_a_nondeterministic_machine_accepts_what_some_run_does(automaton):
    accepted = accepted_by_search(automaton, 4)
    machine = Machine(
        transitions=automaton.transitions, initial="p", final=automaton.final, alphabet=("a", "b")
    )
    try:
        language = machine.language("random", replace(automaton, is_bounded=False))
    except InputError as error:
        assume("empty" in str(error))
        assert not accepted
        return
    records = annotate(language, all_strings("ab", 4))
    assume(accepted == accepted_by_search(automaton, 4, deepest=12))
    assert {tuple(record["tokens"]) for record in records if record["accepted"]} == accepted


@settings(max_examples=60)
@given(st.lists(st.tuples(STATES, st.sampled_from(["a", "b", ""]), STATES), min_size=4, max_size=9))
def test_a_determinised_nfa_equals_automata_libs(moves):
    table = {state: {} for state in "pqr"}
    for source, symbol, target in [("p", "a", "q"), ("p", "a", "r"), ("q", "b", "p"), *moves]:
        table[source].setdefault(symbol, set()).add(target)
    nfa = NFA(
        states=set("pqr"),
        input_symbols=set("ab"),
        transitions=table,
        initial_state="p",
        final_states={"r"},
    )
    pda = pdabench.PDA.from_automata_lib(nfa)
    assert "states" in pda.annotate("a")
    assert all(pda.accepts(s) == nfa.accepts_input("".join(s)) for s in all_strings("ab", 5))
