"""`generate --suite` and `score`: a user's own loop gets the strings and the scores of a run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, tiny_flags

from pdabench import metrics

SIZES = {key: value for key, value in TINY.items() if key.endswith(("_size", "max_length"))}


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def scored(cli, data, records):
    Path("p.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    done = cli("score", data, "p.jsonl", "--json")
    done.found = json.loads(done.out) if done.status == 0 else None
    return done


def predicted_and_scored(cli, run, data):
    Path("p.jsonl").write_text(cli("predict", run, data, "--json").out)
    done = cli("score", data, "p.jsonl", "--json")
    assert done.status == 0 and not done.err, done.err
    return json.loads(done.out)


def flat(found, keep, path=()):
    if not isinstance(found, dict):
        return {path: found} if keep("excess_cross_entropy" in path) else {}
    return {p: v for key in found for p, v in flat(found[key], keep, (*path, key)).items()}


def assert_same_scores(ours, theirs, of_draws=False):
    for part in ("test", "baseline", "breakdown"):
        expected = flat(theirs[part], lambda is_excess: is_excess == of_draws)
        assert expected and flat(ours[part], lambda _: True) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"data__language": "wcwr", "model__decomposition": "latent", "model__phases": ["joint"]},
        {"data__m": "unbounded", "model__phases": ["oracle"]},
    ],
)
def test_predict_and_then_score_is_test(cli, changes):
    flags = tiny_flags(**changes, trainer__max_epochs=1)
    assert cli("fit", *flags, "--run_dir", "run").status == 0
    assert cli("generate", *flags, "--out", "data").status == 0
    expected = json.loads(cli("test", "run", "--json").out)
    assert_same_scores(predicted_and_scored(cli, "run", "data/test.jsonl"), expected)
    assert "stack_exact" in cli("score", "data", "p.jsonl").out


@pytest.mark.parametrize("backbone", ["lstm", "transformer_encoder"])
def test_a_file_gets_the_predictions_of_its_strings_alone(cli, backbone, monkeypatch):
    assert cli("fit", *tiny_flags(model__backbone=backbone), "--run_dir", "run").status == 0
    strings = ["(0 )0", "", "(1 (0 )0 (1", ")0", "(0 (1 )1 )0 (1 )1", "(1"]
    Path("strings.txt").write_text("\n".join([*strings, "(0 x", "(0"]))
    monkeypatch.setattr("pdabench.data.datamodule._SYMBOLS_AT_ONCE", 14)
    together = cli("predict", "run", "strings.txt", "--json")
    assert together.status == 2 and "strings.txt:7" in together.err
    for line, string in zip(together.out.splitlines(), strings, strict=True):
        batched = json.loads(line)
        alone = json.loads(cli("predict", "run", "--json", stdin=f"{string}\n").out)
        for key in ("probabilities", "acceptance"):
            assert np.allclose(batched.pop(key), alone.pop(key), atol=1e-5)
        assert batched == alone


@pytest.mark.parametrize("phase", ["joint", "oracle"])
def test_null_answers_are_wrong_as_nan_is_in_a_test(cli, phase):
    settings = {"model__phases": [phase], "trainer__max_epochs": 1}
    settings["model__backbone"] = f"{ROOT}/tests/cases/models/overflowing.py:Overflows"
    assert cli("fit", *tiny_flags(**settings), "--run_dir", "run").status == 0
    assert cli("generate", *tiny_flags(**settings, data__max_length=30), "--out", "d").status == 0
    expected = json.loads(cli("test", "run", "--data.path", "d/test.jsonl", "--json").out)
    predicted = cli("predict", "run", "d/test.jsonl", "--json").out
    records = [json.loads(line) for line in predicted.splitlines()]
    ours = scored(cli, "d", records).found
    assert ours["non_finite_from"] == expected["non_finite_from"] == 20
    assert ours["test"] == pytest.approx({k: expected["test"][k] for k in ours["test"]}, rel=1e-4)
    assert {"stack_exact", "state_accuracy", "perplexity"} <= ours["test"].keys()
    assert ("classification_accuracy" in ours["test"]) == (phase == "joint")

    next(r for r in records if r.get("non_finite_from") and len(r["tokens"]) > 20)["stacks"][
        -1
    ] = []
    assert "an answer after the null at position 20" in scored(cli, "d", records).err


@pytest.mark.slow
def test_a_suites_files_are_the_strings_of_its_cell(cli, trials_run_here, monkeypatch):
    monkeypatch.setattr("pdabench.experiments.search.MOST_WIDENINGS", 0)
    suite = {"seeds": 2, "long": {"times": 2, "strings": 30}, "trainer.max_epochs": 1, **SIZES}
    suite |= {"model": {"phases": ["oracle"], "parameters": 3000}, "languages": ["dyck", "anbn"]}
    Path("s.yaml").write_text(json.dumps(suite))
    flags = ("--suite", "s.yaml", "--languages", "dyck")
    done = cli("compare", *flags, "--backbones", "gru", "--out", "out", "--json")
    run = Path(json.loads(done.out)["cells"][0]["runs"][1])
    assert cli("generate", *flags, "--seed", 1, "--out", "data").status == 0
    result, about = (
        json.loads(p.read_text()) for p in (run / "result.json", Path("data/dataset.json"))
    )
    assert all(about["splits"][name] == result["data"][name] for name in ("train", "val", "test"))
    (long,) = (json.loads(path.read_text()) for path in run.glob("tests/*.json"))
    for name, expected in (
        ("test", result),
        ("long", long),
        ("draws", result),
        ("long_draws", long),
    ):
        ours = predicted_and_scored(cli, run, f"data/{name}.jsonl")
        assert_same_scores(ours, expected, of_draws="draws" in name)
    assert cli("generate", "--suite", "s.yaml", "--out", "both").status == 0
    assert Path("both/anbn/long.jsonl").exists()
    assert "holds other data" in cli("generate", *flags, "--out", "data").err


@pytest.fixture
def labels(cli):
    assert cli("generate", *tiny_flags(), "--out", "data").status == 0
    keys = ("tokens", "stacks")
    return [{k: row[k] for k in keys} for row in lines_of("data/test.jsonl") if row["accepted"]]


def test_the_labels_score_1_and_each_wrong_stack_counts(cli, labels):
    assert set(scored(cli, "data", labels).found["test"].values()) == {1}
    full = next(stack for row in labels for stack in row["stacks"] if len(stack) == 3)
    full.append("(0")
    labels[0]["stacks"][0] = ["(1"]
    positions = sum(len(row["stacks"]) for row in labels)
    assert scored(cli, "data", labels).found["test"]["stack_exact"] == 1 - 2 / positions


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows: rows.pop(), "p.jsonl:101: the prediction for data/test.jsonl:201 is missing"),
        (lambda rows: rows.append(rows[0]), "p.jsonl:102: this prediction is extra"),
        (lambda rows: rows.pop(4), "p.jsonl:5: this is for another string"),
        (lambda rows: rows[6]["stacks"].pop(), "p.jsonl:7: `stacks` has"),
        (lambda rows: rows[2].pop("stacks"), "p.jsonl:3: `stacks` is missing"),
        (lambda rows: rows[2]["stacks"][0].append("(7"), "p.jsonl:3: `stacks` has '(7'"),
        (lambda rows: rows.insert(1, [1]), "p.jsonl:2: expected a JSON object"),
        (lambda rows: rows[3].update(acceptance=1), "p.jsonl:4: it has `acceptance`"),
        (
            lambda rows: [r.update(probabilities=[[1] * 5] * len(r["stacks"])) for r in rows],
            "p.jsonl:1: `probabilities` must add up to 1",
        ),
        (lambda rows: rows.clear(), "expected `tokens`"),
    ],
)
def test_predictions_that_miss_the_strings_are_refused_with_the_line(cli, labels, spoil, cause):
    spoil(labels)
    done = scored(cli, "data", labels)
    assert done.status == 2 and cause in done.err, done.err


def test_a_file_as_other_systems_save_it_scores_the_same(cli, labels):
    expected = scored(cli, "data", labels).found
    text = Path("p.jsonl").read_text().replace("\n", "\r\n") + "\r\n"
    for encoding in ("utf-8-sig", "utf-16"):
        Path("p.jsonl").write_bytes(text.encode(encoding))
        assert json.loads(cli("score", "data", "p.jsonl", "--json").out) == expected


def test_a_test_file_that_was_cut_short_is_noted(cli, labels):
    path = Path("data/test.jsonl")
    path.write_text("".join(path.read_text().splitlines(True)[:20]))
    assert "test.jsonl is not as" in scored(cli, "data", labels[:10]).found["notes"][0]


def test_the_metrics_take_numpy_arrays():
    rng = np.random.default_rng(0)
    logits, target = rng.normal(size=(5, 7, 2, 3)), rng.integers(3, size=(5, 7, 2), dtype=np.uint32)
    mask = rng.random((5, 7)) < 0.7
    exact = (logits.argmax(-1) == target).all(-1)[mask].mean()
    assert metrics.StackAccuracy("exact")(logits[::-1], target[::-1], mask[::-1]) == pytest.approx(
        exact
    )
    states = metrics.StateAccuracy()
    states.update(torch.tensor([[1, 2]]), np.array([[1, 0]]))
    assert states.compute() == 0.5


OLD_EXPORT = ROOT / "tests/stored/0.2.0-readers"
SMALL = ["--data.max_length", 8, *("--data.train_size", 12, "--data.val_size", 4)]
SMALL += ["--data.test_size", 4]


def exported_stacks(folder):
    records = lines_of(f"{folder}/test.jsonl")
    return [{"tokens": r["tokens"], "stacks": r["stacks"]} for r in records if r["accepted"]]


def with_another_bottom_symbol(path):
    """The same strings, with D in place of the C at the bottom of the stack."""
    moves = [("/*", "Z", "D Z"), ("/*", "C", "C C"), ("/*", "D", "C D"), ("*/", "C", "")]
    moves += [("*/", "D", ""), ("x", "", "")]
    rows = [{"from": "q", "read": r, "pop": pop, "push": push, "to": "q"} for r, pop, push in moves]
    Path(path).write_text(json.dumps({"start": "q", "final": "q", "transitions": rows}))


def test_an_export_is_scored_by_its_own_language_and_strings(cli):
    shutil.copy(OLD_EXPORT / "c.yaml", ".")
    assert cli("generate", "--data.file", "c.yaml", *SMALL, "--out", "first").status == 0
    flags = ("generate", "--data.file", "c.yaml", "--data.path", "first", "--out", "data")
    assert cli(*flags).status == 0
    with_another_bottom_symbol("c.yaml")
    assert "holds other data" in cli(*flags).err
    shutil.rmtree("first")
    assert scored(cli, "data", exported_stacks("data")).found["test"]["stack_exact"] == 1
    Path("c.yaml").unlink()
    assert scored(cli, "data", exported_stacks("data")).found["test"]["stack_exact"] == 1


def test_an_export_has_the_files_that_its_grammar_imports(cli):
    Path("grammar/parts").mkdir(parents=True)
    Path("grammar/main.lark").write_text("start: item+\n%import .parts.items.item\n")
    Path("grammar/parts/items.lark").write_text('item: "a" | "(" item item ")"\n')
    assert cli("generate", "--data.file", "grammar/main.lark", *SMALL, "--out", "data").status == 0
    shutil.rmtree("grammar")
    records = [{**r, "acceptance": float(r["accepted"])} for r in lines_of("data/test.jsonl")]
    assert scored(cli, "data", records).found["test"]["classification_accuracy"] == 1

    about = json.loads(Path("data/dataset.json").read_text())
    about["language_files"]["../items.lark"] = ""
    Path("data/dataset.json").write_text(json.dumps(about))
    assert "dataset.json is damaged" in scored(cli, "data", records).err


def test_an_export_keeps_the_number_of_slots(cli):
    flags = tiny_flags(data__m="unbounded", model__slots=8, data__max_length=30)
    assert cli("generate", *flags, "--out", "data").status == 0
    found = scored(cli, "data", exported_stacks("data")).found
    assert len(found["breakdown"]["test"]["by_slot"]["stack_accuracy"]) == 8


def test_an_earlier_export_is_scored_only_by_the_file_that_labelled_it(cli):
    shutil.copytree(OLD_EXPORT / "export_of_a_file", "data")
    perfect = exported_stacks("data")
    assert "c.yaml, which is gone" in scored(cli, "data", perfect).err
    shutil.copy(OLD_EXPORT / "c.yaml", ".")
    assert scored(cli, "data", perfect).found["test"]["stack_exact"] == 1
    with_another_bottom_symbol("c.yaml")
    refused = scored(cli, "data", perfect)
    assert refused.status == 2 and "train.jsonl:1 other `stacks`" in refused.err
    shutil.copy(OLD_EXPORT / "c.yaml", "data")
    assert scored(cli, "data", perfect).found["test"]["stack_exact"] == 1
