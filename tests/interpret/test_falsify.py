"""`pdabench falsify`, against brute force, `predict` and `annotate`, and known faults."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, annotate, fit_small, fit_tiny, tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from shift_register import constructed
from torch import nn

import pdabench
from pdabench.config.backbones import BACKBONES
from pdabench.data.datamodule import PDADataModule
from pdabench.data.language import language_of
from pdabench.formal.strings import NO_SYMBOL, Strings
from pdabench.interpret.falsifying.judge import Judge, Model, truth_of
from pdabench.interpret.falsifying.run import _has_prefix, in_common
from pdabench.interpret.falsifying.search import Mistakes, Search, pattern_of
from pdabench.models.backbones.recurrent import Recurrence, Recurrent
from pdabench.models.encoder import BackboneEncoder, Encoder
from pdabench.runs.migrations import current_finding


def data_of(**keys):
    return PDADataModule(**{"train_size": 50, "val_size": 100, "test_size": 50} | keys)


def search(data, encoder, heads, max_length=200, count=400_000):
    judge = Judge(data.language, data.language_spec, [Model(encoder, heads)])
    return Search(judge, data.splits["val"].accepted, max_length, count).run()


class WrongOn(Encoder):
    """Gives the true state, but for the prefixes that it is told to get wrong."""

    causal, sites, trace, untrained = True, None, None, None

    def __init__(self, data, is_spoiled):
        super().__init__()
        self.data, self.is_spoiled = data, is_spoiled

    def forward(self, tokens, lengths):
        strings = self.data.language_spec.vocabulary.decode(tokens.numpy())
        states = truth_of(self.data.language, strings).states.astype(int)
        rows = zip(strings.tokens.tolist(), lengths.tolist(), strict=True)
        spoiled = [self.is_spoiled(tuple(row[:n])) for row, size in rows for n in range(size)]
        output = torch.zeros(*tokens.shape, 2)
        output[torch.arange(tokens.shape[1]) < lengths[:, None]] = torch.eye(2)[states ^ spoiled]
        return output


LANGUAGES = [
    {"language": "parity"},
    {"language": "anbn", "m": 3},
    {"language": "wcwr", "k": 2, "m": 2},
]


BITS = st.lists(st.integers(0, 1), max_size=5).map(tuple)


@given(st.lists(BITS, max_size=30), st.integers(1, 6))
def test_the_kept_mistakes_are_the_shortest_that_extend_no_other(strings, limit):
    mistakes, expected = Mistakes(limit), []
    for string in strings:
        is_extension = any(string[: len(known)] == known for known in expected)
        assert mistakes.has_a_prefix_of(string) == is_extension
        if not is_extension:
            mistakes.add(string, answers=string)
            others = [known for known in expected if known[: len(string)] != string]
            expected = sorted([*others, string], key=len)[:limit]
        assert mistakes.by_length == expected
        assert mistakes.answers == {known: known for known in expected}


@given(st.lists(BITS, max_size=8), BITS)
def test_a_prefix_or_a_whole_string_is_found_in_the_training_data(rows, prefix):
    strings = Strings.from_lists(rows)
    assert _has_prefix(strings, prefix) == any(row[: len(prefix)] == prefix for row in rows)
    assert _has_prefix(strings, (*prefix, NO_SYMBOL)) == (prefix in rows)


@settings(max_examples=20)
@given(st.sampled_from(LANGUAGES), st.integers(2, 200), st.sampled_from([30, 300, 30_000]))
def test_what_it_calls_exact_and_shortest_is_so_by_brute_force(keys, rarity, count):
    def is_spoiled(symbols):
        return hash((*symbols, rarity)) % rarity == 0

    data = data_of(**keys)
    alphabet = data.language.alphabet
    every = [string for n in range(8) for string in product(range(len(alphabet)), repeat=n)]
    labels = annotate(data.language, [[alphabet[code] for code in string] for string in every])
    valid = [
        string
        for string, row in zip(every, labels, strict=True)
        if len(row["states"]) > len(string)
    ]
    shortest = min((len(string) for string in valid if is_spoiled(string)), default=8)
    finding = search(data, WrongOn(data, is_spoiled), {"state": lambda h: h.T[None]}, 7, count)
    exact, examples = finding.exact_up_to["state_accuracy"], finding.confirmed["state_accuracy"]
    assert exact < shortest and finding.prefixes <= count
    assert all(string in valid and is_spoiled(string) for string in examples)
    if count == 30_000:
        assert exact == shortest - 1 and [*map(len, examples[:1])] == [shortest] * (shortest < 8)


def test_a_metric_stays_inexact_after_its_one_mistake_while_the_search_goes_on():
    data = data_of(language="parity")
    model = WrongOn(data, lambda symbols: symbols == (0, 1, 0))
    judge = Judge(data.language, data.language_spec, [Model(model, {"state": lambda h: h.T[None]})])
    finding = Search(judge, data.splits["val"].accepted, 7, 30_000)
    # It goes on like this while another metric, the main one, is still right.
    finding._longest_wanted = lambda: 7
    assert finding.run().exact_up_to == {"state_accuracy": 2}


class Spoiled(Recurrent, Recurrence):
    """A shift register that turns its output round after one state and token."""

    def __init__(self, register, state, token):
        super().__init__()
        self.register, self.state, self.token = register, state, token

    def cells(self):
        return [self]

    def start(self, prepared):
        return self.register.start(prepared)

    def step(self, prepared, state):
        output, after = self.register.step(prepared, state)
        is_hit = ((state[0] - self.state).norm(dim=1) < 0.1) & (prepared[:, self.token] == 1)
        return torch.where(is_hit[:, None], -output, output), after


def test_a_perfect_model_gives_none_and_one_spoiled_transition_is_found():
    torch.manual_seed(0)
    data, model = data_of(k=3, m=9, test_size=10_000), constructed(3, 9)
    perfect_encoder = model._encoder
    register = perfect_encoder.backbone
    heads = {"symbol": lambda hidden: nn.functional.pad(hidden @ register.top, (3, 1)).T[None]}

    def closer_search(encoder):
        judge = Judge(data.language, data.language_spec, [Model(encoder, heads)])
        judge.metrics = ["close_accuracy"]
        return Search(judge, data.splits["val"].accepted, 200, 400_000).run()

    perfect = closer_search(perfect_encoder)
    assert not perfect.confirmed["close_accuracy"] and perfect.longest == 200
    assert 6 <= perfect.exact_up_to["close_accuracy"] < 9
    seen = set(map(tuple, truth_of(data.language, data.splits["test"].accepted).stacks - 1))
    rare = next(stack for stack in product(range(3), repeat=9) if stack not in seen)
    tokens = torch.from_numpy(data.language_spec.vocabulary.encode(Strings.from_lists([rare[:-1]])))
    before = perfect_encoder(tokens, torch.tensor([9]))[0, -1]
    spoiled = BackboneEncoder(
        lambda: (perfect_encoder.embedding, Spoiled(register, before, rare[-1]))
    )
    assert closer_search(spoiled).confirmed["close_accuracy"][0] == rare


def test_slow_drift_is_found_by_pumping_and_shown_as_its_pattern():
    data = data_of(language="wcwr", k=2, m=3)
    drifted = (1, 2, 1) * 37
    model = WrongOn(data, lambda symbols: symbols[-len(drifted) :] == drifted)
    finding = search(data, model, {"state": lambda h: h.T[None]}, count=200_000)
    assert finding.confirmed["state_accuracy"][0] == drifted
    assert pattern_of(["(0", *["(1", ")1"] * 37, ")0"]) == "(0 [(1 )1]×37 )0"
    assert pattern_of(list("abab")) == "a b a b"


def assert_confirmed(cli, run, finding, language):
    lengths = [example["length"] for example in finding["counterexamples"]]
    assert lengths and lengths == sorted(lengths) and lengths[0] > finding["exact_up_to"]
    lines = "".join(json.dumps(example) + "\n" for example in finding["counterexamples"])
    predictions = map(json.loads, cli("predict", run, "--json", stdin=lines).out.splitlines())
    for example, predicted in zip(finding["counterexamples"], predictions, strict=True):
        (true,) = annotate(language, [example["string"].split()])
        if example["head"] == "recognize":
            assert example["expected"] == true["accepted"] != (predicted["acceptance"] > 0.5)
            continue
        assert len(true["next"]) == example["length"] + 1
        if example["metric"] == "lm_accuracy":
            allowed = true["next"][-1] + ["<end>"] * true["can_end"][-1]
            assert example["got"] == predicted["likeliest_next"][-1] not in allowed
        elif example["head"] == "state":
            assert true["states"][-1] == example["expected"] != predicted["states"][-1]
        elif example["head"] == "stack":
            assert true["stacks"][-1][-language.slots :] == example["expected"] != example["got"]
            assert predicted["stacks"][-1] == [*filter(None, example["got"])]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"data__m": "unbounded", "model__phases": ["oracle"], "model__backbone": "transformer"},
        {"data__language": "wcwr", "model__backbone": f"{ROOT}/tests/own_backbones.py:Stepper"},
        {
            "data__language": "flare/marked-copy",
            "model__phases": ["lm"],
            "data__k": None,
            "data__m": None,
        },
    ],
)
def test_each_counterexample_is_what_predict_and_annotate_say(cli, changes):
    fit_tiny(Path("run"), **changes)
    done = cli("falsify", "run", "--json", "--count", 30_000)
    finding = json.loads(done.out)
    assert_confirmed(cli, "run", finding, language_of(tiny(**changes).data))
    assert pdabench.load("run").falsify(count=30_000) == finding
    assert "predicted" in cli("falsify", "run", "--count", 1000).out


def test_a_trained_model_has_no_shorter_mistake_than_the_one_found(cli):
    fit_tiny(Path("run"), model__phases=["pda"], trainer__max_epochs=25, data__train_size=400)
    finding, language = pdabench.load("run").falsify(), language_of(tiny().data)
    first, level, shorter = finding["counterexamples"][0], [[]], []
    for _ in range(first["length"]):
        shorter += (rows := annotate(language, level))
        level = [[*row["tokens"], symbol] for row in rows for symbol in row["next"][-1]]
    lines = "".join(json.dumps(row) + "\n" for row in shorter)
    predicted = cli("predict", "run", "--json", stdin=lines).out.splitlines()
    assert first["shortest"] and first["length"] == finding["exact_up_to"] + 1 > 2
    assert [json.loads(line)["stacks"] for line in predicted] == [row["stacks"] for row in shorter]
    train = pdabench.PDADataModule(tiny(data__train_size=400)).dataset("train")
    starts = {tuple(item["symbols"][: first["length"]]) for item in train}
    assert first["in_training"] == (tuple(first["tokens"]) in starts)


@pytest.mark.parametrize("name", sorted(set(BACKBONES) - {"transformer_encoder"}))
def test_steps_that_share_a_prefix_give_the_margins_of_whole_strings(name):
    data = data_of(k=2, m=3)
    module = pdabench.OracleModule(data.spec, name, layers=2).for_inspection()
    judge = Judge(
        data.language, data.language_spec, [Model(module.encoder, module.model.network.heads)]
    )
    with torch.no_grad():
        assert (judge.state_size is None) == ("transformer" in name or "attention" in name)
        strings, state = Strings.from_lists([[0, 1, 3, 0]]), []
        truth = truth_of(data.language, strings)
        whole = judge.of_strings(strings, truth)
        for step, token in enumerate([4, 0, 1, 3, 0] if judge.state_size else []):
            margins, state = judge.after_step(np.array([token]), state, truth.rows([step]))
            np.testing.assert_allclose(margins[:, 0], whole[:, step], atol=1e-4)


def test_none_found_says_how_far_it_looked(cli):
    keys = {"data__language": "parity", "data__k": None, "data__m": None, "model__phases": ["pda"]}
    fit_tiny(Path("run"), **keys, trainer__max_epochs=25, model__lr=0.05, model__hidden_size=16)
    text = cli("falsify", "run", "--max_length", 6).out
    assert "right on all valid prefixes of up to 6 symbols, and no mistake was found" in text
    assert "cut short" in cli("falsify", "run", "--seconds", 0.001).out


@pytest.mark.parametrize(
    "changes",
    [
        {"model__phases": ["joint"]},
        {"model__phases": ["recognize"]},
        {"model__phases": ["pda"], "model__backbone": "mamba2", "model__hidden_size": 64},
        {"model__phases": ["lm"], "data__language": "flare/marked-copy"}
        | {"data__k": None, "data__m": None},
    ],
)
def test_the_empty_prefix_is_tried_under_any_limit(tmp_path, changes):
    fit_tiny(tmp_path, **changes, trainer__max_epochs=1)
    run = pdabench.load(tmp_path)
    wrong = {example["metric"] for example in run.falsify(max_length=0)["counterexamples"]}
    for limits in ({"count": 1}, {"count": 1, "max_length": 0}, {"seconds": 0.001}):
        finding = run.falsify(**limits)
        exact = finding["exact_by_metric"]
        assert {metric for metric in exact if exact[metric] < 0} == wrong
        assert finding["prefixes"] == 1 or "seconds" in limits


def test_shortest_is_proved_for_each_metric_by_itself(tmp_path):
    fit_tiny(tmp_path, model__phases=["oracle"])
    finding = pdabench.load(tmp_path).falsify(count=20_000)
    examples, exact = finding["counterexamples"], finding["exact_by_metric"]
    proved = [example["length"] == exact[example["metric"]] + 1 for example in examples]
    assert [example["shortest"] for example in examples] == proved
    assert len({example["length"] for example in examples if example["shortest"]}) > 1

    earlier = finding | {
        "format": 2,
        "counterexamples": [example | {"shortest": False} for example in examples],
        "in_common": ["Of 9 mistakes, 8 get slot 3 from the top wrong."],
    }
    current = current_finding(earlier, {})
    assert current["counterexamples"] == examples
    assert current["in_common"] == [
        "Of 9 mistakes, 8 get slot 2 wrong, counting from 0 at the top."
    ]


@pytest.mark.parametrize(("m", "end"), [(3, "bottom"), ("unbounded", "top")])
def test_slots_are_counted_as_the_model_and_the_charts_count_them(m, end):
    data = data_of(k=2, m=m, slots=3)
    module = pdabench.OracleModule(data.spec, **{"slots": 3} if end == "top" else {})
    # On `(0`, the stack has class 1 in slot 0, and this head is right but for slot 2.
    answer = torch.eye(3)[[1, 0, 2], :, None]
    heads = {"stack": lambda hidden: answer.expand(-1, -1, len(hidden))}
    judge = Judge(data.language, data.language_spec, [Model(module.encoder, heads)])
    about_slots = [text for text in in_common(judge, [(0,)] * 5, 9) if "slot" in text]
    assert about_slots == [f"Of 5 mistakes, 5 get slot 2 wrong, counting from 0 at the {end}."]


def test_the_mistakes_of_a_test_are_the_earliest_of_all_its_strings(cli):
    fit_tiny(Path("run"), model__phases=["oracle", "pda"], trainer__max_epochs=8)
    longer = {"data.min_length": 30, "data.max_length": 40, "data.test_size": 300}
    pdabench.load("run").test(longer | {"data.score_after": 14})
    (stored,) = Path("run/tests").iterdir()
    examples = json.loads(stored.read_text())["examples"]

    data = PDADataModule(tiny(model__phases=["oracle", "pda"]))
    data = data.variant(data.config, other_test=tiny(**longer))
    module = pdabench.OracleModule.load_from_checkpoint("run/checkpoints/phase-1.ckpt").eval()
    prefixes = set()
    for item in data.dataset("test"):
        tokens = item["tokens"][None]
        predicted = module(tokens, torch.tensor([tokens.shape[1]]))["stack"][0].argmax(2)
        for first in (predicted != item["stack"]).any(1).nonzero()[:1, 0].tolist():
            prefixes.add(tuple(item["symbols"][:first]))
    assert [example["first_mistake"] for example in examples] == sorted(map(len, prefixes))[:3]
    for example in examples:
        is_wrong = [a != b for a, b in zip(example["true"], example["predicted"], strict=True)]
        assert example["skipped"] + is_wrong.index(True) == example["first_mistake"]


def test_what_cannot_be_falsified_is_refused_with_the_cause(cli):
    fit_tiny(Path("encoder"), model__backbone="transformer_encoder", model__phases=["pda"])
    fit_small(Path("copy"), "algorithmic")
    for flags, cause in (
        (["encoder"], "sees later symbols"),
        (["copy"], "the task algorithmic has none"),
        (["encoder", "--count", 0], "--count: must be from 1"),
    ):
        done = cli("falsify", *flags)
        assert done.status == 2 and cause in done.err
