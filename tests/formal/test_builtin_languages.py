import json
import re

import pytest
from automata.pda.dpda import DPDA
from brute_force import BruteForce, all_strings
from helpers import annotate

from pdabench.formal.builtin import paper, scan
from pdabench.formal.builtin.scan import scan_published
from pdabench.formal.sampler import Sampler


def is_dyck(tokens, m):
    stack = []
    for token in tokens:
        if token[0] == "(":
            stack.append(token[1:])
        elif not stack or stack.pop() != token[1:]:
            return False
        if len(stack) > m:
            return False
    return not stack


def is_anbn(tokens, m):
    return bool(
        re.fullmatch(f"({'|'.join('a' * n + 'b' * n for n in range(1, m + 1))})*", "".join(tokens))
    )


def is_wcwr(tokens, m, n):
    blocks = [f"{''.join(w)}c{''.join(w[::-1])}" for w in all_strings("01", m) if w]
    return bool(re.fullmatch(f"({'|'.join(blocks)}){{1,{n or ''}}}", "".join(tokens)))


CASES = {
    "dyck": (paper.dyck(2, 2), 6, lambda s: is_dyck(s, 2)),
    "anbn": (paper.anbn(3), 10, lambda s: is_anbn(s, 3)),
    "parity": (paper.parity(), 8, lambda s: s.count("0") % 2 == 0),
    "wcwr": (paper.wcwr(2, 2, None), 8, lambda s: is_wcwr(s, 2, None)),
    "wcwr with two blocks": (paper.wcwr(2, 1, 2), 9, lambda s: is_wcwr(s, 1, 2)),
}


@pytest.mark.parametrize("case", CASES)
def test_labels_and_masks_equal_brute_force_on_all_short_strings(case):
    language, longest, definition = CASES[case]
    strings = all_strings(language.automaton.alphabet, longest)
    reference = BruteForce(language.automaton)
    for tokens, record in zip(strings, annotate(language, strings), strict=True):
        assert record["accepted"] == definition(tokens)
        assert record == reference.annotate(tokens)


@pytest.mark.parametrize("language", [scan.scan(), scan_published()], ids=["standard", "published"])
def test_scan_equals_brute_force(language):
    strings = [*all_strings(language.automaton.alphabet, 3), *language.corpus()[::40]]
    reference = BruteForce(language.automaton)
    assert annotate(language, strings) == [reference.annotate(s) for s in strings]


def test_anbn_runs_equal_automata_libs():
    transitions = {
        "push": {
            "a": {"Z": ("push", ("a", "Z")), "a": ("push", ("a", "a"))},
            "b": {"a": ("pop", "")},
        },
        "pop": {"a": {"Z": ("push", ("a", "Z"))}, "b": {"a": ("pop", "")}},
    }
    machine = DPDA(
        states={"push", "pop"},
        input_symbols={"a", "b"},
        stack_symbols={"a", "Z"},
        transitions=transitions,
        initial_state="push",
        initial_stack_symbol="Z",
        final_states={"push", "pop"},
        acceptance_mode="final_state",
    )
    for record in annotate(paper.anbn(9), all_strings("ab", 9)):
        word = "".join(record["tokens"])
        viable = word[: len(record["states"]) - 1]
        run = list(machine.read_input_stepwise(viable))
        assert record["states"] == [step.state for step in run]
        assert record["stacks"] == [list(step.stack)[1:] for step in run]
        assert viable == word or not machine.accepts_input(word[: len(viable) + 1])


def test_dyck_equals_flare(public_data):
    folder = public_data / "flare" / "dyck-2-3"
    strings = [line.split() for line in (folder / "main.tok").read_text().splitlines()]
    records = annotate(paper.dyck(2, 3), strings)
    assert [str(int(r["accepted"])) for r in records] == (folder / "labels.txt").read_text().split()
    masks = [
        [{"s": " ".join(sorted(s)), "e": e} for s, e in zip(r["next"], r["can_end"], strict=True)]
        for r in records
        if r["accepted"]
    ]
    assert masks == list(map(json.loads, (folder / "next-symbols.jsonl").read_text().splitlines()))


def test_generated_scan_commands_equal_the_official_ones(public_data):
    lines = [
        line for f in (public_data / "scan").glob("tasks_*") for line in f.read_text().splitlines()
    ]
    official = sorted(line.removeprefix("IN: ").split(" OUT:")[0] for line in lines)
    assert sorted(map(" ".join, scan.commands())) == official


def test_scan_parses_the_papers_example_and_all_commands():
    language = scan.scan()
    tokens = language.complete(["jump", "left", "and", "turn", "opposite", "left"])
    assert " ".join(tokens) == "jump left <reduce> <reduce> and turn opposite left <reduce>"
    stacks = [" ".join(stack) for stack in annotate(language, [tokens])[0]["stacks"]]
    assert stacks == ["", "U", "D", "V", "S", "CP", "CP U", "CP VP", "CP V", "C"]
    records = annotate(language, language.corpus())
    assert len(records) == 20_910 and all(record["accepted"] for record in records)
    assert sum(map(sum, Sampler(language.engine.form, 20, 2).counts)) == 22_155
