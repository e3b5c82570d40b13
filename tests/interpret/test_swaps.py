"""Swaps on automata that are not Dyck, against the automaton itself and a network that is one."""

import json

import pytest
import torch
from helpers import ROOT, annotate, csv_rows, fit_tiny, tiny
from scipy import stats
from torch import nn
from torch.nn.functional import one_hot

from pdabench.data.base_datamodule import data_module_of
from pdabench.interpret.probing.probed_model import Labelled, ProbedModel
from pdabench.interpret.probing.probes import probe_all
from pdabench.interpret.probing.run import swap_all
from pdabench.interpret.probing.trials import automaton_trials
from pdabench.models.backbones.recurrent import Recurrence, Recurrent
from pdabench.models.encoder import BackboneEncoder

LANGUAGES = {
    "wcwr": {"data__language": "wcwr", "data__k": 3, "data__m": 3},
    "tomita5": {"data__file": f"{ROOT}/languages/tomita5.yaml", "data__k": None, "data__m": None},
    "S3": {"data__group": "S3", "data__k": None, "data__m": None},
    "unbounded": {"data__m": "unbounded", "model__slots": 3},
    "anbn": {"data__language": "anbn", "data__k": None, "data__max_length": 30},
}


def labelled(name, count=400):
    sizes = {"data__train_size": count, "data__test_size": count, "data__max_length": 24}
    data = data_module_of(tiny(model__phases=["lm"], **sizes | LANGUAGES[name]))
    torch.manual_seed(0)
    strings = [Labelled.of(data.language, data.splits[s].accepted) for s in ("train", "test")]
    return data.language, strings


class Table(Recurrent, Recurrence):
    """Its vector is the state and each slot, one-hot and rotated. It moves by a table of the
    configurations that `strings` show, from the nearest one."""

    def __init__(self, language, strings, remembers):
        super().__init__()
        sizes = len(language.labels.states), len(language.labels.stack_symbols) + 1
        parts = one_hot(strings.states, sizes[0]), one_hot(strings.stacks, sizes[1]).flatten(2)
        codes, places = torch.cat(parts, 2).flatten(0, 1).unique(dim=0, return_inverse=True)
        places, real = places.view_as(strings.real), strings.real
        rotation = torch.linalg.qr(torch.randn(60, 60)).Q
        self.vectors, self.first = codes.float() @ rotation[: codes.shape[1]], places[0, 0]
        self.moves = torch.full((len(language.alphabet) + 2, len(codes)), self.first)
        moved = real[:, 1:] & remembers
        self.moves[strings.inputs[:, 1:][moved], places[:, :-1][moved]] = places[:, 1:][moved]
        self.valid = torch.zeros(len(codes), strings.valid.shape[2])
        self.valid[places[real]] = strings.valid[real].float()
        self.states = codes[:, : sizes[0]].float()

    def nearest(self, hidden):
        return (10 * hidden @ self.vectors.T).softmax(-1)

    def cells(self):
        return [self]

    def start(self, prepared):
        return (self.vectors[self.first].expand(len(prepared), -1),)

    def step(self, prepared, state):
        following = self.vectors[self.moves[prepared.argmax(-1)]]
        hidden = (self.nearest(state[0])[:, None] @ following)[:, 0]
        return hidden, (hidden,)


def constructed(language, strings, remembers=True):
    table = Table(language, strings, remembers)
    embedding = nn.Embedding.from_pretrained(torch.eye(len(language.alphabet) + 2))
    heads = (lambda h, w=w: 10 * table.nearest(h) @ w for w in (table.valid, table.states))
    return ProbedModel(BackboneEncoder(lambda: (embedding, table)), *heads)


@pytest.mark.parametrize(
    ("name", "swap", "readout"),
    [
        ("wcwr", "slot", "valid symbols"),
        ("tomita5", "state", "valid symbols"),
        ("S3", "state", "state head"),
    ],
)
def test_both_methods_find_a_constructed_automaton_and_not_a_missing_one(name, swap, readout):
    language, strings = labelled(name)
    model = constructed(language, strings[0], True)
    forgetful = constructed(language, strings[0], False)
    rows, missing = (
        {row["swap"]: row for row in swap_all(language, network, forgetful, *strings)[0]}
        for network in (model, forgetful)
    )
    prefix = "state_" * (swap == "state")
    for method in (swap, f"{prefix}das"):
        assert rows[method]["success"] > 0.98 and missing[method]["success"] < 0.1
    for control in ("random", "nothing", "das_untrained"):
        assert rows[prefix + control]["success"] < 0.1
    row = rows[swap]
    assert rows[f"{prefix}nothing"]["others_kept"] > 0.98 and row["readout"] == readout
    binomial = stats.binomtest(round(row["success"] * row["trials"]), row["trials"])
    assert row["interval"] == pytest.approx(tuple(binomial.proportion_ci(method="wilson")))


@pytest.mark.parametrize(
    ("name", "of_state"), [("wcwr", False), ("unbounded", False), ("tomita5", True)]
)
def test_a_pair_agrees_in_all_but_one_part_by_the_automatons_own_record(name, of_state):
    language, (strings, _) = labelled(name, 60)
    trials = automaton_trials(language, strings, of_state)
    assert len(trials) > 20 and trials.differs.any(1).all()
    for row, time in trials.patched(carries_state=True).nonzero().tolist():
        words = [
            [language.alphabet[token] for token in tokens[row][trials.real[row]][1:]]
            for tokens in (trials.base, trials.source)
        ]
        base, source = annotate(language, words)
        assert source["accepted"] and words[0][time:] == words[1][time:]
        slots = zip(base["stacks"][time], source["stacks"][time], strict=True)
        others = [slot for slot, (in_base, in_source) in enumerate(slots) if in_base != in_source]
        assert others == ([] if of_state else [trials.slots[row, time]])
        assert (base["states"][time] != source["states"][time]) == of_state
        later = range(time + 1, len(base["next"]))
        keys = ("next", "can_end")
        differing = [t for t in later if any(base[key][t] != source[key][t] for key in keys)]
        assert trials.differs[row].nonzero()[:, 0].tolist() == differing


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(probe_all, "__defaults__", (3,))
    monkeypatch.setattr("pdabench.interpret.probing.probes.STEPS", 3)


@pytest.mark.parametrize(
    ("name", "phase", "cause"),
    [
        ("anbn", "oracle", "the stack has one kind of symbol"),
        ("S3", "lm", "the state head has not been trained"),
        ("wcwr", "recognize", "the symbol head, which shows what a swap does, has not been"),
    ],
)
def test_where_no_swap_is_possible_it_says_why(cli, few_steps, name, phase, cause):
    fit_tiny("run", trainer__max_epochs=1, model__phases=[phase], **LANGUAGES[name])
    finding = json.loads(cli("probe", "run", "--json").out)
    assert not finding["interventions"] and cause in " ".join(finding["notes"])


def test_swaps_of_the_state_reach_the_terminal_and_the_report(cli, few_steps):
    fit_tiny("run", trainer__max_epochs=1, model__phases=["oracle"], **LANGUAGES["S3"])
    out = cli("probe", "run").out
    assert "state_das_untrained" in out and "No slot is swapped: the language has no stack" in out
    assert cli("report", "run", "--out", "page.html", "--export", "files").status == 0
    (row,) = csv_rows("files/state_interventions.csv")
    assert {"state's subspace", "trained subspace", "on the untrained model"} <= row.keys()
