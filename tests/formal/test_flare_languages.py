"""FLaRe's 18 languages, against its own files and against their definitions."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from brute_force import all_strings
from helpers import annotate
from rapidfuzz.distance import Levenshtein

from pdabench.config.languages import LANGUAGES
from pdabench.config.resolve import resolve
from pdabench.data.builder import SplitBuilder
from pdabench.data.language import language_of
from pdabench.formal.corruption import KINDS
from pdabench.formal.strings import Strings

FLARE = [name.removeprefix("flare/") for name in LANGUAGES if name.startswith("flare/")]


def flare(name, **data):
    data = resolve(
        {f"data.{k}": v for k, v in data.items()} | {"data.language": f"flare/{name}"}
    ).data
    return language_of(data), data


@pytest.mark.parametrize("name", FLARE)
def test_labels_and_next_symbols_equal_flares(public_data, name):
    folder = public_data / "flare" / name
    if not folder.is_dir():
        pytest.skip(f"needs flare/{name}")
    texts, labels, masks = (
        (folder / file).read_text().splitlines()
        for file in ("main.tok", "labels.txt", "next-symbols.jsonl")
    )
    records = annotate(flare(name)[0], [text.split() for text in texts])
    assert [str(int(record["accepted"])) for record in records] == labels
    computed = [
        [{"s": " ".join(sorted(s)), "e": e} for s, e in zip(r["next"], r["can_end"], strict=True)]
        for r in records
        if r["accepted"]
    ]
    assert computed == list(map(json.loads, masks))


def numbers(pattern, text):
    match = re.fullmatch(pattern.replace("N", "([01]+)"), text)
    return match and [int(digits[::-1], 2) for digits in match.groups()]


def marked(text, rearranged):
    return text.count("#") == 1 and rearranged(text.split("#")[0]) == text.split("#")[1]


DEFINITIONS = {
    "unmarked-reversal": lambda s: len(s) % 2 == 0 and s == s[::-1],
    "marked-copy": lambda s: marked(s, lambda w: w),
    "odds-first": lambda s: marked(s, lambda w: w[::2] + w[1::2]),
    "bucket-sort": lambda s: marked(s, lambda w: "".join(sorted(w))),
    "missing-duplicate-string": lambda s: (
        s.count("_") == 1 and re.fullmatch(r"(.*)\1", s.replace("_", "1"))
    ),
    "binary-addition": lambda s: (n := numbers(r"N\+N=N", s)) and n[0] + n[1] == n[2],
    "binary-multiplication": lambda s: (n := numbers("N×N=N", s)) and n[0] * n[1] == n[2],
    "compute-sqrt": lambda s: (n := numbers("N=N", s)) and math.isqrt(n[0]) == n[1],
    "majority": lambda s: s.count("1") > s.count("0"),
    "even-pairs": lambda s: len(re.findall("(?=01|10)", s)) % 2 == 0,
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_every_short_string_is_judged_by_the_definition(name):
    language = flare(name)[0]
    strings = all_strings(language.alphabet, 5 if name == "bucket-sort" else 7)
    codes = Strings.from_lists([[language.symbol_codes[s] for s in row] for row in strings])
    expected = [bool(DEFINITIONS[name]("".join(row))) for row in strings]
    assert any(expected) and language.accepts(codes).tolist() == expected


@pytest.mark.parametrize("name", FLARE)
def test_generated_strings_have_flares_kinds_of_negative_example(name):
    sizes = {"train_size": 200, "val_size": 20, "test_size": 20}
    language, data = flare(name, max_length=90, min_length=3, **sizes)
    train = SplitBuilder(language, data, 0, negatives=True).build()["train"]
    assert language.accepts(train.accepted).all() and not language.accepts(train.rejected).any()
    lengths = np.append(train.accepted.lengths, train.rejected.lengths)
    assert len(train.rejected) == len(train.accepted) and 3 <= lengths.min() < 15
    assert 75 < lengths.max() <= 90
    kinds = Counter(KINDS[kind] for kind in train.kinds)
    assert kinds.keys() == {"edited", "random"}
    edited = np.flatnonzero(train.kinds == KINDS.index("edited"))
    pairs = (train.accepted[train.sources[edited]], train.rejected[edited])
    distances = list(map(Levenshtein.distance, *(part.spell(language.alphabet) for part in pairs)))
    assert min(distances) >= 1 and np.mean(distances) < 5


def test_the_metrics_allow_what_stack_manipulation_does_whatever_follows():
    language = flare("stack-manipulation")[0]
    codes = [language.symbol_codes[symbol] for symbol in ("1", "POP", "#")]
    trace = language.run(Strings.from_lists([codes]))
    allowed = [
        {s for s, ok in zip(language.alphabet, row, strict=False) if ok}
        for row in trace.mask_table[trace.masks]
    ]
    assert allowed[0] == {"0", "1", "PUSH", "#"} and allowed[2] == {"PUSH", "#"}


def test_generated_data_reads_back_as_labelled_strings(cli):
    sizes = ("--data.train_size", 60, "--data.val_size", 20, "--data.test_size", 20)
    cli(
        "generate", "--data.language", "flare/odds-first", *sizes, "--format", "flare", "--out", "d"
    )
    quick = ("--trainer.max_epochs", 1, "--model.hidden_size", 8)
    assert "data.language: labelled" in cli("fit", "--data.path", "d").err
    done = cli("fit", "--data.language", "labelled", "--data.path", "d", *quick, "--run_dir", "run")
    result = json.loads(Path("run/result.json").read_text())
    assert done.status == 0 and result["data"]["train"]["accepted"] == 60
    assert result["data"]["test"]["rejected"] == {"given": 20}
    scores = {"classification_accuracy", "perplexity", "symbol_accuracy"}
    assert result["test"].keys() == result["baseline"].keys() == scores
