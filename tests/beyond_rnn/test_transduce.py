import json
from itertools import combinations, product

import numpy as np
import pytest
import torch
from helpers import fit_small, small
from hypothesis import given, settings
from hypothesis import strategies as st

from pdabench.beyond_rnn.pairs import Pair, read_pairs, scan_pairs
from pdabench.beyond_rnn.transduce.config import TransduceConfig
from pdabench.beyond_rnn.transduce.module import (
    Transducer,
    beam_search,
    best_path,
    ctc_losses,
    greedy_search,
)
from pdabench.errors import InputError

JOINTS = ["additive", "tanh"]


def transducer(joint, seed, lengths, classes=3):
    """Sharp enough that outputs of several symbols are often the likeliest."""
    torch.manual_seed(seed)
    model = Transducer(small("transduce", transduce__joint=joint), 0, 2, 4, classes).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=1.2)
    inputs = torch.randn(len(lengths), max(lengths), 2, dtype=torch.float64)
    return model, model.transcription(inputs, torch.tensor(lengths))


def enumerated(model, f, target):
    """log p(target), over every way to place its symbols among the blanks."""
    logs = model.joint(f[:, None], model.prediction(torch.tensor([target], dtype=torch.int64)))
    paths = []
    for emitting in combinations(range(len(f) + len(target) - 1), len(target)):
        t = u = total = 0
        for step in range(len(f) + len(target)):
            total = total + logs[t, u, target[u] if step in emitting else 0]
            t, u = (t, u + 1) if step in emitting else (t + 1, u)
        paths.append(total)
    return torch.stack(paths).logsumexp(0)


@settings(max_examples=20)
@given(
    st.sampled_from(JOINTS),
    st.lists(
        st.tuples(st.integers(1, 4), st.lists(st.integers(1, 2), max_size=3)),
        min_size=1,
        max_size=3,
    ),
)
def test_the_loss_and_its_gradient_equal_enumeration(joint, rows):
    lengths, targets = zip(*rows, strict=True)
    model, f = transducer(joint, len(rows), lengths)
    longest = max(map(len, targets))
    padded = torch.tensor([t + [0] * (longest - len(t)) for t in targets], dtype=torch.int64)
    losses = model.losses(f, torch.tensor(lengths), padded, torch.tensor(list(map(len, targets))))
    expected = -torch.stack([enumerated(model, f[i, :n], t) for i, (n, t) in enumerate(rows)])
    torch.testing.assert_close(losses, expected)
    weights, parameters = torch.rand_like(losses), list(model.parameters())
    gradients = (
        torch.autograd.grad(x @ weights, parameters, retain_graph=True) for x in (losses, expected)
    )
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("joint", JOINTS)
@torch.no_grad()
def test_a_wide_beam_equals_exhaustive_search_and_greedy_a_plain_loop(joint):
    outputs = [list(y) for n in range(4) for y in product((1, 2), repeat=n)]
    lengths, most, found, differ = [3, 1, 2], torch.tensor([3, 3, 3]), set(), 0
    for seed in range(12):
        model, f = transducer(joint, seed, lengths)
        beams = beam_search(model, f, torch.tensor(lengths), most, 8)
        greedy = greedy_search(model, f, torch.tensor(lengths), most)
        for row, length in enumerate(lengths):
            assert beams[row] == max(outputs, key=lambda y: enumerated(model, f[row, :length], y))
            t, written = 0, []
            while t < length and len(written) < 3:
                g = model.prediction(torch.tensor([written], dtype=torch.int64))[0, -1]
                best = int(model.joint(f[row, t], g).argmax())
                t, written = (t, [*written, best]) if best else (t + 1, written)
            assert greedy[row] == written
        found |= set(map(len, beams))
        differ += beams != greedy
    assert len(found) > 2 and differ


def test_ctc_fits_exactly_the_pairs_that_torch_can_score():
    for length, target in product((1, 2, 3), [*product((1, 2), repeat=2), (1, 1, 2), (1,)]):
        logits, sizes = (
            torch.randn(1, length, 3),
            (torch.tensor([n]) for n in (length, len(target))),
        )
        loss = ctc_losses(logits, next(sizes), torch.tensor([target]), next(sizes))
        assert Pair(np.zeros(length), np.array(target)).fits_ctc == (loss.item() > 0)
    steps = torch.eye(3)[torch.tensor([[1, 1, 0, 1, 2, 2, 1]])]
    assert best_path(steps, torch.tensor([6])) == [[1, 1, 2]]


def test_scans_actions_equal_the_published_ones(public_data):
    published = read_pairs(sorted((public_data / "scan").glob("*.txt")), TransduceConfig())
    assert set(published) == set(scan_pairs()) and len(published) == 20_910


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffa b\tx\r\n\r\né\t\r\n".encode(),
        "Source\tTarget\na  b \t x\t\t\né\t\n\t\n".encode("utf-16"),
        '"a b"\t"x"\r"é"\t""'.encode("cp1252"),
        "IN: a b OUT: x\nIN: é OUT:\n".encode(),
    ],
)
def test_pairs_read_alike_however_they_are_saved(tmp_path, content):
    (tmp_path / "pairs.tsv").write_bytes(content)
    read = read_pairs([tmp_path / "pairs.tsv"], TransduceConfig())
    assert read == [Pair(("a", "b"), ("x",)), Pair(("é",), ())]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a,b", "not 1 column"),
        ("a\tb\tc", "3 columns"),
        ("\tb", "input is empty"),
        ("a " * 2001 + "\tb", "2,000 words"),
    ],
)
def test_a_malformed_pair_is_refused_with_its_line(tmp_path, line, cause):
    (tmp_path / "pairs.tsv").write_text(f"a\tb\n\n{line}\n")
    with pytest.raises(InputError, match=f"pairs.tsv:3: .*{cause}"):
        read_pairs([tmp_path / "pairs.tsv"], TransduceConfig())


def test_the_transducer_doubles_letters_where_ctc_cannot(cli, tmp_path):
    words = ["".join(word) for n in range(1, 6) for word in product("abc", repeat=n)]
    (tmp_path / "pairs.tsv").write_text(
        "".join(f"{w}\t{w.upper().replace('A', 'AX')}\n" for w in words)
    )
    units = {f"transduce__{side}_units": "characters" for side in ("input", "output")}
    settings = {"transduce__joint": "tanh", "model__hidden_size": 24, "trainer__max_epochs": 10}
    with pytest.warns(UserWarning, match="CTC cannot fit"):
        result = fit_small(
            "run", "transduce", sized=False, data__path="pairs.tsv", **units, **settings
        )
    scores = result["test"]
    assert scores["transducer_error_rate"] < 0.15
    assert min(scores["ctc_error_rate"], scores["prediction_error_rate"]) > 0.3
    assert scores["ctc_unfit"] > 0.8 and "CTC cannot fit" in result["notes"][0]
    (tmp_path / "pairs.tsv").unlink()
    assert json.loads(cli("predict", "run", "--json", stdin="cabc").out)["transducer"] == "CAXBC"


@pytest.mark.parametrize(
    "text",
    [
        "My pairs\t\n\nsource\ttarget\ncafé go\tA B\nx\t\n",
        "Target\tSource\nA B\tcafé go\n\tx\n",
        "cafe\u0301 go\tA B\nx\t\n",
    ],
    ids=["title", "columns swapped", "decomposed accent"],
)
def test_a_table_reads_as_its_plain_form(tmp_path, text):
    (path := tmp_path / "pairs.tsv").write_text(text)
    read = read_pairs([path], small("transduce").transduce)
    assert read == [Pair(("café", "go"), ("A", "B")), Pair(("x",), ())]
