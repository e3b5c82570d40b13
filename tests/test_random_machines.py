"""The engine and the sampler on machines with ε-moves, dead ends and moves of several symbols."""

from collections import Counter

import numpy as np
from brute_force import BruteForce, all_strings
from helpers import annotate
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pdabench.errors import InputError
from pdabench.formal.engine import Engine
from pdabench.formal.pda import Automaton, Transition
from pdabench.formal.sampler import Sampler

STATES = st.sampled_from("ppqqr")
CELLS = st.sampled_from("xxxyZ")
LONGEST = 6


def clash(a, b):
    short = min(len(a.pop), len(b.pop))
    reads = a.read == b.read or None in (a.read, b.read)
    return a.source == b.source and reads and a.pop[:short] == b.pop[:short]


@st.composite
def machines(draw):
    moves = st.builds(
        Transition,
        STATES,
        st.sampled_from(["a", "a", "b", "b", None]),
        st.sampled_from(["", "x", "x", "y", "Z", "Z", "xx", "xZ", "yx", "xyZ"]).map(tuple),
        STATES,
        st.lists(CELLS, max_size=3).map(tuple),
    )
    kept = []
    for move in draw(st.lists(moves, min_size=10, max_size=24)):
        if not any(clash(move, other) for other in kept):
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
        engine = Engine(automaton)
    except InputError as error:
        assume("loop of ε-moves" not in str(error))
        assert "empty" in str(error) and not reference.live(reference.start())
        return
    strings = all_strings("ab", LONGEST)
    expected = [reference.annotate(tokens) for tokens in strings]
    assert annotate(engine, strings) == expected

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
