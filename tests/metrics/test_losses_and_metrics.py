"""Losses, metrics and baselines against the same sums written out one string at a time."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import annotate, built, tiny
from sklearn.metrics import accuracy_score

from pdabench.config.resolve import resolve
from pdabench.data.batching import Request

BACKBONES = ["lstm", "transformer_decoder", "transformer_encoder"]


def scored(data, module, heads):
    batches = data.batches(Request("test", heads))
    metrics = module.new_metrics(batches.origin)
    with torch.no_grad():
        for batch in batches.evaluation():
            module.score(batch, metrics)
    return vars(metrics.compute())


def sharp(config):
    """Its heads are confident enough for every metric to differ from a constant's."""
    data, module = built(config)
    module.start_phase("joint")
    for parameter in module.model.network.heads.parameters():
        parameter.data *= 20 if parameter.ndim == 3 else 0
    return data, module.eval()


def baseline_of(config, heads):
    data, module = built(config)
    return data, module.references(data, heads).baseline.scores


def records_of(task, split):
    return annotate(
        task.language, task.splits[split].accepted.spell(task.language.automaton.alphabet)
    )


@torch.no_grad()
def one_at_a_time(task, model):
    """Rows of (metric, value, length, depth, slot), from the JSON and unpadded strings."""
    automaton, rows = task.language.automaton, []
    symbols, cells = [*automaton.alphabet, None], ["", *automaton.stack_symbols]
    for record in records_of(task, "test"):
        codes = torch.tensor([[len(symbols) - 1, *map(symbols.index, record["tokens"])]])
        hidden = model.encoder(codes, torch.tensor([codes.shape[1]]))[0]
        heads = model.model.network.heads
        odds = {name: head(hidden).double().softmax(1) for name, head in heads.items()}
        for step, following in enumerate([*record["tokens"], None]):
            p, stack = odds["symbol"][0, :, step], record["stacks"][step]
            allowed = record["next"][step] + [None] * record["can_end"][step]
            true = stack + [""] * (automaton.slots - len(stack))
            right = [
                cells[odds["stack"][s, :, step].argmax()] == cell for s, cell in enumerate(true)
            ]
            values = [
                ("lm_accuracy", symbols[p.argmax()] in allowed, None),
                ("symbol_accuracy", symbols[p.argmax()] == following, None),
                (
                    "lm_forbidden_mass",
                    sum(p[i] for i, s in enumerate(symbols) if s not in allowed),
                    None,
                ),
                ("perplexity", -p[symbols.index(following)].log(), None),
                ("stack_exact", all(right), None),
                *(("stack_accuracy", hit, slot) for slot, hit in enumerate(right)),
                *(("stack_occupied", hit, slot) for slot, hit in enumerate(right[: len(stack)])),
                *(
                    ("stack", -odds["stack"][s, cells.index(c), step].log(), None)
                    for s, c in enumerate(true)
                ),
            ]
            state = odds["state"][0, :, step].argmax() if "state" in odds else 0
            values.append(
                ("state_accuracy", automaton.state_labels[state] == record["states"][step], None)
            )
            if task.language.closers and stack:
                closer = max(task.language.closers, key=lambda s, p=p: p[symbols.index(s)])
                values.append(("close_accuracy", closer[1:] == stack[-1][1:], None))
            rows += [
                (m, float(v), len(record["tokens"]), len(stack), slot) for m, v, slot in values
            ]
    return rows


def means(rows, column=None):
    groups = defaultdict(list)
    for row in rows:
        if column is None or row[column] is not None:
            groups[row[0] if column is None else (row[0], str(row[column]))].append(row[1])
    return {
        key: math.exp(np.mean(values)) if "perplexity" in key else np.mean(values)
        for key, values in groups.items()
    }


@pytest.mark.parametrize(
    "language, backbone, decomposition",
    [
        ("dyck", "lstm", "forced"),
        ("wcwr", "transformer_encoder", "latent"),
        ("dyck", "transformer_decoder", "latent"),
    ],
)
def test_metrics_and_losses_equal_those_of_unpadded_strings(language, backbone, decomposition):
    config = tiny(
        data__language=language, model__backbone=backbone, model__decomposition=decomposition
    )
    (task, model), heads = sharp(config), ("symbol", "state", "stack")
    rows, evaluation = one_at_a_time(task, model), scored(task, model, heads)
    expected = means(rows)
    stack_loss = expected.pop("stack")
    # It is a mean over distances, which test_generalisation.py checks.
    evaluation["scores"].pop("closing_memory", None)
    assert evaluation["scores"] == pytest.approx(expected, rel=1e-4)
    rows = [row for row in rows if row[0] != "stack"]
    for grouping, column in (("by_length", 2), ("by_depth", 3), ("by_slot", 4)):
        table = evaluation["breakdown"][grouping]
        flat = {
            (m, g): v for m, values in table.items() for g, v in values.items() if m != "entries"
        }
        assert flat == pytest.approx(means(rows, column), rel=1e-4)

    # Batches of like length must weight every token alike: their mean loss is the mean token's.
    batches = task.batches(Request("test", heads))
    model.start_phase("oracle")
    plan = batches.plan_epoch(np.random.default_rng(0))
    terms = [model.loss(b)[1] for b in batches.training(plan)]
    for name, loss in (("stack", stack_loss), ("symbol", math.log(expected["perplexity"]))):
        assert np.mean([term[name].item() for term in terms]) == pytest.approx(loss, rel=1e-4)
        assert evaluation["losses"][name] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_recognition_reads_the_last_entry(backbone):
    task, model = sharp(tiny(model__backbone=backbone))
    split = task.splits["test"]
    verdicts = []
    for strings in (split.accepted, split.rejected):
        for codes in strings.spell(range(4)):
            hidden = model.encoder(torch.tensor([[4, *codes]]), torch.tensor([len(codes) + 1]))
            verdicts.append(model.model.network.heads["recognize"](hidden[:, -1]).argmax().item())
    evaluation = scored(task, model, ("recognize",))
    truth = [1] * len(split.accepted) + [0] * len(split.rejected)
    assert evaluation["scores"] == {"classification_accuracy": accuracy_score(truth, verdicts)}
    swaps = np.array(verdicts[len(split.accepted) :])[split.kinds == 1]
    by_kind = evaluation["breakdown"]["by_kind"]["classification_accuracy"]
    assert by_kind["swap"] == pytest.approx(1 - swaps.mean())


@pytest.mark.parametrize("backbone", BACKBONES)
def test_scores_do_not_depend_on_the_batch_size(backbone):
    pairs = [sharp(tiny(model__backbone=backbone, data__batch_size=n)) for n in (1, 1000)]
    small, large = (scored(data, module, module.objectives) for data, module in pairs)
    assert small["scores"] == pytest.approx(large["scores"], rel=1e-5)


@pytest.mark.parametrize("variant", ["standard", "published"])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_only_the_encoder_sees_later_symbols(backbone, variant):
    config = tiny(model__backbone=backbone, model__layers=2, model__transformer=variant)
    network = built(config)[1].encoder.eval()
    hidden = network(torch.tensor([[4, 0, 1, 3, 2], [4, 0, 1, 0, 0]]), torch.tensor([5, 5]))
    assert torch.allclose(hidden[0, :3], hidden[1, :3]) == network.causal
    assert network.causal == (backbone != "transformer_encoder")


@pytest.mark.parametrize(
    "settings, width",
    [
        ({"data.language": "dyck"}, 1 + 5 * 8),
        ({"data.language": "dyck", "model.alpha": 4}, 4 * 41),
        ({"data.language": "anbn"}, 2 + 5 * 4),
        ({"data.language": "parity"}, 2 + 1 * 4),
        ({"data.language": "wcwr", "data.n": 3}, 2 + 5 * 6),
        ({"data.language": "scan"}, 1 + 2 * 9),
        ({"data.language": "scan", "protocol": "published"}, 18),
    ],
)
def test_the_width_is_the_papers(settings, width):
    assert built(resolve(settings))[1].width == width


def test_baselines_need_no_memory():
    heads = ("symbol", "state", "stack", "recognize")
    task, scores = baseline_of(tiny(data__train_size=2000, data__test_size=500), heads)
    stacks = {
        name: [s for r in records_of(task, name) for s in r["stacks"]] for name in ("train", "test")
    }
    commonest = Counter(map(tuple, stacks["train"])).most_common(1)[0][0]
    assert scores["stack_exact"] == pytest.approx(
        np.mean([tuple(s) == commonest for s in stacks["test"]])
    )
    hits = []
    for slot in range(3):
        best = Counter(tuple(s[slot : slot + 1]) for s in stacks["train"]).most_common(1)[0][0]
        hits += [tuple(s[slot : slot + 1]) == best for s in stacks["test"]]
    assert scores["stack_accuracy"] == pytest.approx(np.mean(hits))
    # With two kinds of bracket, a constant or a guess gets half.
    assert scores["stack_occupied"] == pytest.approx(0.5, abs=0.06)
    assert 0.6 < scores["close_accuracy"] < 0.9
    assert 0.6 < scores["classification_accuracy"] < 0.99


@pytest.mark.parametrize(
    ("settings", "least"),
    [
        ({"data.language": "scan"}, 0.985),
        ({"data.file": "languages/tomita7.yaml"}, 0.99),
        ({"data.file": "languages/arithmetic.bnf", "data.m": 10}, 0.9),
        ({"data.language": "dyck"}, 0.73),
    ],
)
def test_the_baseline_for_recognition_is_as_good_as_rejecting_unseen_bigrams(settings, least):
    sizes = {"data.train_size": 5000, "data.val_size": 1000, "data.test_size": 2000}
    sizes = {} if settings.get("data.language") == "scan" else sizes
    task, scores = baseline_of(resolve(settings | sizes), ["recognize"])

    def bigrams(strings):
        rows = strings.spell(task.language.automaton.alphabet)
        return [set(pairwise(["start", *row, "end"])) for row in rows]

    seen, test = set().union(*bigrams(task.splits["train"].accepted)), task.splits["test"]
    right = [pairs <= seen for pairs in bigrams(test.accepted)]
    right += [not pairs <= seen for pairs in bigrams(test.rejected)]
    baseline = scores["classification_accuracy"]
    assert baseline >= max(least, np.mean(right) - 0.005)


def test_the_baseline_for_the_state_is_the_commonest_state():
    task, scores = baseline_of(tiny(data__language="wcwr", data__max_length=30), ["state"])
    train, test = ([s for r in records_of(task, n) for s in r["states"]] for n in ("train", "test"))
    commonest = Counter(train).most_common(1)[0][0]
    accuracy = scores["state_accuracy"]
    assert accuracy == pytest.approx(test.count(commonest) / len(test)) and accuracy < 0.7
