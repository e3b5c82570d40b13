import gzip
import json
from itertools import product
from pathlib import Path

import pytest
import sacrebleu
import torch
from helpers import CORPORA, fit_small, small
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pdabench.beyond_rnn.encoder_decoder import END, AttentionDecoder
from pdabench.beyond_rnn.parse import trees
from pdabench.beyond_rnn.parse.data import scan_trees
from pdabench.beyond_rnn.parse.trees import linearised, repaired
from pdabench.beyond_rnn.translate.module import GridDecoder
from pdabench.data.base_datamodule import data_module_of
from pdabench.errors import InputError, PdabenchWarning

SOURCE, LENGTHS = torch.tensor([[1, 2, 3, 4], [4, 2, 0, 0], [3, 0, 0, 0]]), torch.tensor([4, 2, 1])
DECODERS = pytest.mark.parametrize("kind", [AttentionDecoder, GridDecoder])


def sharp(kind, seed=0, layers=2):
    torch.manual_seed(seed)
    model = kind(5, 3, 4, layers, 0.0).double().requires_grad_(False)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=1.0)
    return model


@DECODERS
def test_stepping_and_each_row_alone_equal_the_whole_batch(kind):
    model, previous = sharp(kind), torch.tensor([[0, 1, 2, 2, 1, 1]] * 3)
    whole, state = model(SOURCE, LENGTHS, previous), model.start(SOURCE, LENGTHS)
    for time in range(6):
        logits, state = model.step(previous[:, time], state)
        torch.testing.assert_close(logits, whole[:, time])
    torch.testing.assert_close(
        model(SOURCE[1:2, :2], LENGTHS[1:2], previous[:1, :1]), whole[1:2, :1]
    )


def test_the_grid_equals_nested_loops():
    model, source, previous = sharp(GridDecoder), [1, 2, 3], [0, 1, 2, 2]

    def lstm(gates, cell):
        i, f, g, o = gates.chunk(4)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell

    below = {}
    for number, grid in enumerate(model.grids):
        down, ends = [grid.source_embedding.weight[word].chunk(2) for word in source], []
        for row, word in enumerate(previous):
            along = grid.target_embedding.weight[word].chunk(2)
            for column in (0, 1, 2) if number % 2 == 0 else (2, 1, 0):
                gates = grid.gates(torch.cat([along[0], down[column][0]]))
                gates = (gates + grid.from_below(below[row, column]) if number else gates).chunk(2)
                along, down[column] = lstm(gates[0], along[1]), lstm(gates[1], down[column][1])
                below[row, column] = torch.cat([along[0], down[column][0]])
            ends.append(model.output(torch.cat(along)))
    logits = model(torch.tensor([[*source, 0]]), torch.tensor([3]), torch.tensor([previous]))
    torch.testing.assert_close(logits[0], torch.stack(ends))


@DECODERS
def test_a_wide_beam_equals_exhaustive_search_and_a_beam_of_one_is_greedy(kind):
    most, differences = torch.tensor([4, 3, 4]), 0
    for seed in range(12):
        model = sharp(kind, seed, 1)
        model.output.bias[END] -= 3
        wide, greedy = (model.search(SOURCE, LENGTHS, most, beam) for beam in (50, 1))
        for row in range(3):
            every = [list(o) for n in range(most[row] + 1) for o in product((1, 2), repeat=n)]
            targets = torch.tensor([output + [END] * (4 - len(output)) for output in every])
            given = SOURCE[[row] * len(every)], LENGTHS[[row] * len(every)]
            losses = model.losses(*given, targets, torch.tensor(list(map(len, every))))
            assert wide[row] == every[losses.argmin()]
            steps = model(SOURCE[[row]], LENGTHS[[row]], torch.tensor([[END, *greedy[row]]]))
            assert steps[0].argmax(1).tolist()[: most[row]] == [*greedy[row], END][: most[row]]
        differences += wide != greedy
    assert differences


def test_it_learns_and_its_scores_are_sacrebleus_on_what_it_predicts(cli):
    more = {"trainer__max_epochs": 25, "model__hidden_size": 16, "translate__systems": "attention"}
    result = fit_small("run", "translate", **more)
    lines = (CORPORA["translate"] / "test.tsv").read_text().splitlines()
    out = cli("predict", "run", "--json", stdin="\n".join(lines)).out
    translations = [json.loads(line)["attention"] for line in out.splitlines()]
    wanted = [line.split("\t")[1] for line in lines]
    assert result["test"]["attention_bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(translations, [wanted]).score
    )
    right = sum(map(str.__eq__, translations, wanted)) / len(translations)
    assert result["test"]["attention_exact_match"] == pytest.approx(right)
    assert result["test"]["attention_bleu"] > result["baseline"]["attention_bleu"] + 10


def pairs_of(files, **changes):
    Path("data").mkdir()
    for name, text in files.items():
        Path("data", name).write_bytes(
            gzip.compress(text.encode()) if "gz" in name else text.encode()
        )
    data = data_module_of(small("translate", data__path="data", **changes))
    return sorted((" ".join(p.source), " ".join(p.target)) for p in data.splits["test"])


TRAIN = [(f"ja {n}", f"yes {n}") for n in range(12)]
GERMAN, ENGLISH = ("\n".join(side) + "\n" for side in zip(*TRAIN, strict=True))


@pytest.mark.parametrize(
    ("source", "target", "changes"),
    [
        (".de", ".en", {"translate__source": "de"}),
        (".src", ".a.tgt", {}),
        (".de-en.de.gz", ".de-en.en.gz", {}),
        (".zu-en.zu", ".zu-en.en", {}),
    ],
)
def test_parallel_files_are_paired_in_their_direction(cli, source, target, changes):
    files = {f"train{source}": GERMAN, f"train{target}": ENGLISH}
    files |= {f"test{source}": "gut\r\nnie\r\nso\r\n\r\n", f"test{target}": "good\n\nso"}
    with pytest.warns(PdabenchWarning, match="1 pairs with an empty side"):
        assert pairs_of(files, **changes) == [("gut", "good"), ("so", "so")]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"train.de": GERMAN, "train.en": ENGLISH}, "Set it to de or en"),
        ({"train.src": GERMAN, "train.tgt": ENGLISH + "more"}, "has 12 lines and .* has 13"),
        ({"train.tsv": "Title\t\na\tb\n"}, r"train\.tsv:1: the output is empty"),
        ({"train.tsv": "a\tb\nc\n"}, r"train\.tsv:2: expected an input, a tab and an output"),
        (
            {f"{s}_{n}.tsv": "a\tb" for s in ("train", "test") for n in "xy"},
            "several training files",
        ),
    ],
)
def test_files_that_are_no_pairs_are_refused(cli, files, cause):
    with pytest.raises(InputError, match=cause):
        pairs_of(files)


@pytest.mark.parametrize("seed", range(3))
def test_jump_stays_in_training(public_data, seed):
    data = data_module_of(small("translate", data__path=str(public_data / "scan-jump"), seed=seed))
    assert sum(pair.source == ("jump",) for pair in data.splits["train"]) == 1_467
    assert len(data.splits["test"]) == 7_706


def test_a_tree_survives_the_trip_to_a_sequence():
    some = list(scan_trees())[::500]
    labels = sorted({node.label for tree in some for node in tree.nodes()})
    for tree in some:
        actions = trees.actions_of(tree, labels)
        assert repaired(linearised(actions), len([*tree.words()]), 0) == actions


@given(st.lists(st.integers(1, 5), max_size=14), st.integers(1, 4))
def test_any_sequence_is_repaired_to_a_tree_over_the_sentence(symbols, count):
    actions, words = repaired(symbols, count, 1), list("wxyz"[:count])
    tree = trees.tree_of(actions, words, ["A", "B"])
    assert list(tree.words()) == words and all(node.children for node in tree.nodes())
    assert repaired(linearised(actions), count, 0) == actions


@pytest.mark.parametrize(
    ("symbols", "tree"),
    [([2, 4, 1, 3, 3, 1, 1], "(A (B w) x)"), ([1, 2, 3], "(B w x)"), ([2, 4, 1], "(A (B w) x)")],
)
def test_the_repairs_follow_their_rule(symbols, tree):
    assert str(trees.tree_of(repaired(symbols, 2, 1), "wx", ["A", "B"])) == tree


def test_parsing_as_translation_counts_what_it_repairs(cli):
    result = fit_small("run", "parse", parse__systems="seq2seq")
    assert result["test"]["seq2seq_malformed"] > 0.5
    record = json.loads(cli("predict", "run", "--json", stdin="the dog").out)
    assert record["seq2seq_repaired"] and "the" in record["seq2seq"]
    assert small("parse").phases == ["discriminative", "generative", "lstm"]
