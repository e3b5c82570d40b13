"""What a comparison counts and scores: the budget, the long test, and the two arithmetics."""

import json
import math
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import annotate, built, fit_tiny, tiny

import pdabench
from pdabench.analysis.lengths import curves_of
from pdabench.config.resolve import resolve
from pdabench.data.language import language_of
from pdabench.errors import InputError
from pdabench.experiments.suite import read_suite
from pdabench.runs.finished import load_run
from pdabench.runs.folder import RunFolder
from pdabench.training.optimizer import parameter_groups


def value_of(tokens):
    return eval(" ".join(tokens)) % 5


@pytest.mark.parametrize("name", ["arithmetic", "bracket_arithmetic"])
def test_the_state_of_an_expression_is_what_python_says(name):
    data = pdabench.PDADataModule(name, train_size=300, val_size=10, test_size=10, max_length=61)
    strings = [item["symbols"] for item in data.dataset("train")]
    assert max(map(len, strings)) > 55 and any("*" in string for string in strings)
    for string, row in zip(strings, annotate(data.language, strings), strict=True):
        assert row["accepted"] and int(row["states"][-1]) == value_of(string)
        for end in range(1, len(string), 2) if name == "arithmetic" else ():
            assert int(row["states"][end]) == int(row["states"][end + 1]) == value_of(string[:end])


def test_the_expressions_with_brackets_are_those_of_the_grammar():
    expressions = {("1",), ("-", "1")}
    for _ in range(3):
        wider = [("(", *inner, ")") for inner in expressions]
        wider += [
            ("(", *a, sign, *b, ")") for a in expressions for b in expressions for sign in "-*"
        ]
        expressions |= {string for string in wider if len(string) <= 7}
    every = [string for length in range(8) for string in product("1-*()", repeat=length)]
    rows = annotate(language_of(resolve({"data.language": "bracket_arithmetic"}).data), every)
    assert {s for s, row in zip(every, rows, strict=True) if row["accepted"]} == expressions


@pytest.mark.parametrize(
    ("group", "order"), [("Z7", 7), ("S3", 6), ("A4", 12), ("S4", 24), ("A5", 60)]
)
def test_two_generators_give_the_whole_group_and_the_same_products(group, order):
    whole, few = (
        language_of(resolve({"data.group": group, "data.generators": n}).data) for n in (None, 2)
    )
    assert len(few.alphabet) == 2 and len(few.labels.states) == order
    word = list(np.random.default_rng(0).choice(few.alphabet, 30))
    assert annotate(few, [word])[0]["states"] == annotate(whole, [word])[0]["states"]


def test_generators_are_named_as_people_type_them(cli):
    for typed in ("021,102", "[021, 102]", '["021", "102"]'):
        done = cli(
            "annotate", "--data.group", "S3", "--data.generators", typed, "--json", stdin="021 102"
        )
        assert json.loads(done.out)["states"] == ["012", "021", "120"], done.err
    for generators, cause in (
        (7, "can have 1 to 6"),
        (["013"], "no element of S3"),
        (["021", "21"], "twice"),
    ):
        with pytest.raises(InputError, match=cause):
            resolve({"data.group": "S3", "data.generators": generators})


@pytest.mark.parametrize(("suite", "language"), [("state-tracking", "A5"), ("stack", "dyck")])
def test_the_budget_counts_only_what_gets_a_gradient(suite, language):
    sizes = {"data.train_size": 64, "data.val_size": 10, "data.test_size": 10}
    data, module = built(read_suite(suite).plan(language, "lstm", sizes).config)
    module.loss(next(iter(data.train_dataloader())))[0].backward()
    trained = sum(p.numel() for p in module.parameters() if p.grad is not None and p.grad.any())
    counts = module.parameter_counts()
    assert trained == counts["parameters"] == pytest.approx(30_000, rel=0.05)
    assert counts["backbone_parameters"] > (0.9 if suite == "state-tracking" else 0.8) * trained


@pytest.mark.parametrize("decomposition", ["forced", "latent"])
def test_a_linear_head_is_one_matrix_product(path, decomposition):
    data, module = built(tiny(model__head="linear", model__decomposition=decomposition))
    batch, head = next(iter(data.train_dataloader())), module.model.network.head("stack")
    hidden = module.encoder(batch.tokens, batch.lengths)
    starts = head.windows.start + head.windows.shift * np.arange(3)
    weights, biases = head.weight.expand(3, -1, -1), head.bias.expand(3, -1)
    parts = (hidden[..., start : start + head.windows.width] for start in starts)
    logits = torch.stack(list(map(torch.nn.functional.linear, parts, weights, biases)), 2)
    torch.testing.assert_close(module(batch.tokens, batch.lengths)["stack"], logits)
    total = torch.nn.functional.cross_entropy(
        logits.flatten(0, 2), batch.targets["stack"].flatten(), reduction="sum"
    )
    torch.testing.assert_close(
        module.loss(batch)[1]["stack"], total / 3 / batch.origin.scored_per_batch
    )


def test_a_model_without_a_state_head_gets_no_score_for_the_state(tmp_path):
    keys = {"data__language": "wcwr", "model__phases": ["joint"]}
    scores = fit_tiny(tmp_path, **keys, model__outputs=["symbol", "recognize"])["test"]
    assert {"lm_accuracy", "classification_accuracy"} < set(scores)
    assert not {"state_accuracy", "stack_exact"} & set(scores)


@pytest.mark.parametrize("backbone", ["transformer", "mamba2", "slstm", "lstm"])
def test_biases_and_norms_get_no_weight_decay(backbone):
    _, module = built(tiny(model__backbone=backbone, model__weight_decay=0.1))
    decayed, spared = parameter_groups(module.model, module.settings)
    names = {id(p): name for name, p in module.model.named_parameters()}
    assert spared["weight_decay"] == 0 and "weight_decay" not in decayed
    assert not [
        names[id(p)] for p in decayed["params"] if "bias" in names[id(p)] or "norm" in names[id(p)]
    ]
    assert all(p.ndim == 1 or "bias" in names[id(p)] for p in spared["params"])


def test_the_mixers_start_as_in_their_authors_code():
    def mixers(name):
        module = built(tiny(model__backbone=name, model__layers=3, model__hidden_size=16))[1]
        return [layer.mixer for layer in module.encoder.backbone.layers]

    matrix, delta = mixers("mlstm")[0], mixers("deltanet")[0]
    assert matrix.input_gate.bias.tolist() == [-10] * 4 and not matrix.input_gate.weight.any()
    assert matrix.forget_gate.bias.tolist() == [3, 4, 5, 6] and not matrix.forget_gate.weight.any()
    assert len(delta.convolution.weight) == 4 and delta.to_strength.bias is None
    for mixer, power in zip(mixers("slstm"), (0.3, 0.95, 1.6), strict=True):
        inputs, forgets = mixer.input_and_forget.bias.view(4, 2, 4)[0].tolist()
        assert inputs == [0] * 4 and forgets == pytest.approx(
            [5 - 12 * (n / 3) ** power for n in range(4)]
        )


@pytest.fixture
def predicted(cli):
    """A run, the files of its long test, and its predictions for one of them."""
    suite = {"extends": "stack", "languages": ["dyck"], "long": {"times": 2, "strings": 60}}
    suite |= {
        "data": {
            "k": 2,
            "m": 3,
            "max_length": 14,
            "train_size": 200,
            "val_size": 50,
            "test_size": 101,
        }
    }
    Path("s.yaml").write_text(json.dumps(suite))
    assert cli("generate", "--suite", "s.yaml", "--out", "data").status == 0
    fit_tiny(Path("run"), model__phases=["oracle"], data__long_val_size=50)

    def read(name):
        text = Path(f"data/{name}.jsonl").read_text()
        Path("said.jsonl").write_text(said := cli("predict", "run", "--json", stdin=text).out)
        return ([*map(json.loads, lines.splitlines())] for lines in (text, said))

    return read


LONGER = {"data.min_length": 15, "data.max_length": 28, "data.test_size": 60}


def test_the_long_test_scores_only_the_positions_past_the_length_of_training(cli, predicted):
    rows, said = predicted("long")
    is_right = [
        predicted_stack == true_stack
        for row, answer in zip(rows, said, strict=True)
        for predicted_stack, true_stack in list(zip(answer["stacks"], row["stacks"], strict=True))[
            15:
        ]
    ]
    result = pdabench.load("run").test(LONGER | {"data.score_after": 14})
    assert result["test"]["stack_exact"] == pytest.approx(np.mean(is_right))
    at_20 = [
        answer["stacks"][20] == row["stacks"][20]
        for row, answer in zip(rows, said, strict=True)
        if len(row["tokens"]) >= 20
    ]
    by_position = result["breakdown"]["test"]["by_position"]
    assert list(by_position["stack_exact"]) == list(map(str, range(15, 29)))
    assert by_position["stack_exact"]["20"] == pytest.approx(np.mean(at_20))
    assert by_position["entries"]["20"] == len(at_20)
    closings = sum(token[0] == ")" for row in rows for token in row["tokens"][15:])
    assert sum(result["breakdown"]["test"]["by_distance"]["closings"].values()) == closings
    scored = json.loads(cli("score", "data/long.jsonl", "said.jsonl", "--json").out)
    assert scored["test"]["stack_exact"] == result["test"]["stack_exact"]
    assert scored["baseline"]["stack_exact"] == result["baseline"]["stack_exact"]
    assert "no test string has more" in cli("test", "run", "--data.score_after", 14).err


def test_state_tracking_weighs_all_later_positions_alike_and_draws_them(tmp_path):
    plan = read_suite("state-tracking").plan("modular-arithmetic", "lstm", {})
    small = {f"data.{split}_size": 50 for split in ("train", "val", "test", "long_val")}
    run = pdabench.fit(plan.settings, small, {"trainer.max_steps": 1, "run_dir": str(tmp_path)})
    result = run.test(plan.long_test | {"data.test_size": 20})
    counts = result["breakdown"]["test"]["by_position"]["entries"]
    assert counts == {str(position): 20 for position in range(41, 256)}
    _, curve = curves_of(load_run(RunFolder(tmp_path)), "state_accuracy").values()
    assert sum(41 <= length <= 255 for length, _ in curve.values()) > 15


def test_the_excess_by_length_is_conditioned_on_the_length(predicted):
    """Against the sampler's definition: a depth, a length that has it, and then any string."""
    counts = defaultdict(int)
    walks = {(0, 0): 1}
    for length in range(1, 29):
        after = defaultdict(int)
        for ((depth, deepest), count), step in product(walks.items(), (1, -1)):
            if 0 <= depth + step <= 3:
                after[depth + step, max(deepest, depth + step)] += count * (2 if step > 0 else 1)
        walks = after
        counts |= {(deepest, length): n for (depth, deepest), n in walks.items() if depth == 0}
    rows, said = predicted("long_draws")
    excess = defaultdict(list)
    for row, answer in zip(rows, said, strict=True):
        codes = [["(0", "(1", ")0", ")1"].index(token) for token in row["tokens"]]
        modelled = sum(
            math.log(p[c] / sum(p[:-1]))
            for p, c in zip(answer["probabilities"], codes, strict=False)
        )
        true = -math.log(3 * counts[max(map(len, row["stacks"])), len(codes)])
        excess[str(len(codes))].append((true - modelled) / len(codes))
    result = pdabench.load("run").test(LONGER | {"data.score_after": 14})
    by_length = result["breakdown"]["test"]["by_length"]["excess_cross_entropy"]
    assert by_length == pytest.approx(
        {n: np.mean(values) for n, values in excess.items()}, abs=1e-5
    )
    overall = np.average(
        [np.mean(values) for values in excess.values()],
        weights=[int(n) * len(values) for n, values in excess.items()],
    )
    assert result["test"]["excess_cross_entropy"] == pytest.approx(overall, abs=1e-5)
