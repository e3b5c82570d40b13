import json
from pathlib import Path

import pytest
import torch
from helpers import fit_tiny
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import softplus

from pdabench.config.backbones import BACKBONES
from pdabench.config.sections import ModelConfig
from pdabench.interpret.probing.probes import probe_all
from pdabench.models.backbones import ntm
from pdabench.models.backbones.gru import GRU
from pdabench.models.backbones.linear_rnn import LinearRNN, scan
from pdabench.models.backbones.paper_transformer import PublishedDecoder, PublishedEncoder
from pdabench.models.backbones.stack_rnn import update_stack
from pdabench.models.building import backbone_maker
from pdabench.runs.probing import SWAPS
from pdabench.testing import check_backbone

VARIANTS = [
    *((name, {}) for name in BACKBONES),
    ("transformer_decoder", {"positions": "rotary"}),
    ("transformer_encoder", {"positions": "none"}),
    ("gru", {"variant": "slides"}),
    ("grid_lstm", {"tied": False, "priority": "none"}),
    ("grid_lstm", {"priority": "time"}),
    ("grid_lstm", {"depth_cells": False}),
    ("ntm", {"controller": "feedforward", "read_heads": 2, "write_heads": 3}),
    ("stack_rnn", {"depth": 1, "stacks": 3}),
    ("linear_rnn", {"negative_eigenvalues": False}),
    ("deltanet", {"reflections": 2, "gated": True, "convolution": 3, "expansion": 0}),
    ("slstm", {"convolution": 1, "heads": 1}),
    ("stack_attention", {"stack_layer": 1, "stack_size": 3, "norm": "post"}),
]


def kind(name):
    def make(input_size, width, layers, **arguments):
        keys = {"backbone": name, "layers": layers, "arguments": arguments}
        return backbone_maker(ModelConfig(**keys))(input_size, width)

    return make


def built(name, layers=1, **arguments):
    torch.manual_seed(0)
    model = kind(name)(3, 5, layers, **arguments).double()
    return model, torch.randn(2, 7, 3, dtype=torch.float64)


@pytest.mark.parametrize(("name", "arguments"), VARIANTS)
def test_every_backbone_passes_the_checks(name, arguments):
    check_backbone(kind(name), **arguments)


@pytest.mark.parametrize("name", ["lstm", "gru", "rnn"])
def test_stepping_by_hand_equals_torchs_own_layers(name):
    model, inputs = built(name, 3)
    torch.testing.assert_close(model.trace(inputs, {})[0], getattr(model, name)(inputs)[0])


def assert_runs_and_traces_to(model, inputs, last):
    for outputs in (model(inputs, None), model.trace(inputs, {})[0]):
        torch.testing.assert_close(outputs[:, -1], last)


@pytest.mark.parametrize("backbone", [PublishedDecoder, PublishedEncoder])
def test_the_published_transformers_pass_the_checks(backbone):
    check_backbone(backbone, 16, 16)


def test_the_elman_network_follows_its_equation():
    model, inputs = built("rnn")
    w, u, b, c = model.rnn.all_weights[0]
    h = torch.zeros(2, 5, dtype=torch.float64)
    for x in inputs.unbind(1):
        h = torch.tanh(x @ w.T + h @ u.T + b + c)
    assert_runs_and_traces_to(model, inputs, h)


def test_the_slides_gru_follows_the_slides_and_differs_from_torchs():
    model, inputs = built("gru", variant="slides")
    w, u, b, c = model.gru.all_weights[0]
    (w_r, w_z, w_h), (b_r, b_z, b_h) = torch.cat([u, w], 1).chunk(3), (b + c).chunk(3)
    h = torch.zeros(2, 5, dtype=torch.float64)
    for x in inputs.unbind(1):
        z = torch.sigmoid(torch.cat([h, x], 1) @ w_z.T + b_z)
        r = torch.sigmoid(torch.cat([h, x], 1) @ w_r.T + b_r)
        h = (1 - z) * h + z * torch.tanh(torch.cat([r * h, x], 1) @ w_h.T + b_h)
    assert_runs_and_traces_to(model, inputs, h)
    other = GRU(3, 5, 1).double()
    other.load_state_dict(model.state_dict())
    assert not torch.allclose(other(inputs, None)[:, -1], h, atol=1e-3)


def test_a_grid_without_depth_cells_is_a_stacked_lstm():
    model, inputs = built("grid_lstm", 3, tied=False, depth_cells=False)
    stacked = nn.LSTM(5, 5, 3, batch_first=True).double()
    for theirs, block in zip(stacked.all_weights, model.blocks, strict=True):
        for target, source in zip(theirs, block.time.lstm.all_weights[0], strict=True):
            target.data.copy_(source)
    torch.testing.assert_close(model(inputs, None), stacked(model.widen(inputs))[0])


@pytest.mark.parametrize("priority", ["none", "depth", "time"])
def test_a_tied_grid_equals_two_of_torchs_cells_in_nested_loops(priority):
    model, inputs = built("grid_lstm", 3, priority=priority)
    (block,), (time, depth) = model.blocks, (nn.LSTMCell(5, 5).double() for _ in range(2))
    for target, source in zip(time.parameters(), block.time.lstm.all_weights[0], strict=True):
        target.data = source
    depth.weight_hh.data, depth.weight_ih.data = block.depth.weight.chunk(2, 1)
    depth.bias_ih.data, depth.bias_hh.data = block.depth.bias, 0 * block.depth.bias
    states = [(torch.zeros(2, 5, dtype=torch.float64),) * 2] * 3
    for x in inputs.unbind(1):
        below = model.widen(x).chunk(2, 1)
        for layer, before in enumerate(states):
            above = depth(before[0], below)
            states[layer] = time((above if priority == "time" else below)[0], before)
            below = depth(states[layer][0], below) if priority == "depth" else above
    assert_runs_and_traces_to(model, inputs, below[0])


def test_the_stack_rnn_follows_joulin_and_mikolovs_equations():
    model, inputs = built("stack_rnn", stacks=2, depth=3, cell_size=1)
    (layer,), last = model.layers, []
    for string in inputs:
        h, stacks = torch.zeros(5).double(), torch.zeros(2, 3).double()
        for x in string:
            h = torch.tanh(layer.from_input(x) + layer.from_state(torch.cat([h, *stacks[:, :2]])))
            rows = []
            for s, controls in zip(stacks, layer.controls(h).view(2, 4), strict=True):
                (push, pop, stay), value = controls[:3].softmax(0), controls[3].sigmoid()
                above, below = [value, s[0], s[1]], [s[1], s[2], 0]
                rows += [push * above[i] + pop * below[i] + stay * s[i] for i in range(3)]
            stacks = torch.stack(rows).view(2, 3)
        last.append(h)
    assert_runs_and_traces_to(model, inputs, torch.stack(last))


def test_the_linear_rnn_follows_its_equation():
    model, inputs = built("linear_rnn")
    (layer,), h = model.layers, torch.zeros(2, 5).double()
    for x in inputs.unbind(1):
        gate, value, direct = layer.from_input(x).chunk(3, 1)
        h = gate.tanh() * h + (1 - gate.tanh().abs()) * value
    assert_runs_and_traces_to(model, inputs, torch.tanh(layer.from_state(h) + direct))


@pytest.mark.parametrize("controller", ["lstm", "feedforward"])
def test_the_ntm_follows_graves_et_als_equations(controller):
    model, inputs = built("ntm", controller=controller, locations=4, memory_size=2)

    def addressed(memory, before, controls):
        key, (strength, gate, sharpness), shifts = controls[:2].tanh(), controls[2:5], controls[5:]
        lengths = ((key @ key + 1e-6) * ((memory * memory).sum(1) + 1e-6)).sqrt()
        by_content = (softplus(strength) * (memory @ key) / lengths).softmax(0)
        gated, s = gate.sigmoid() * by_content + (1 - gate.sigmoid()) * before, shifts.softmax(0)
        moved = [
            s[0] * gated[(i + 1) % 4] + s[1] * gated[i] + s[2] * gated[i - 1] for i in range(4)
        ]
        sharp = torch.stack(moved) ** (1 + softplus(sharpness))
        return sharp / sharp.sum()

    last = []
    for string in inputs:
        h, c, read = torch.zeros(5).double(), torch.zeros(5).double(), torch.zeros(2).double()
        memory, (reading, writing) = (
            torch.full((4, 2), 1e-6).double(),
            torch.eye(4)[[0, 0]].double(),
        )
        for x in string:
            if controller == "lstm":
                i, f, g, o = (
                    model.from_input(x) + model.controller[0](torch.cat([read, h]))
                ).chunk(4)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                h = o.sigmoid() * c.tanh()
            else:
                h = torch.tanh(model.from_input(x) + model.controller[0](read))
            for_read, for_write, erase, add = model.heads(h).split([8, 8, 2, 2])
            reading, writing = (
                addressed(memory, reading, for_read),
                addressed(memory, writing, for_write),
            )
            read = reading @ memory
            memory = memory * (1 - writing.outer(erase.sigmoid())) + writing.outer(add.tanh())
        last.append(model.output(torch.cat([h, read])))
    assert_runs_and_traces_to(model, inputs, torch.stack(last))


def test_sharp_ntm_heads_read_write_find_and_shift_exactly():
    torch.manual_seed(0)
    memory, at = torch.randn(1, 6, 8).sign() * 0.5, torch.eye(8)[None]
    torch.testing.assert_close(ntm.read(memory, at[:, [2, 5]]), memory[:, :, [2, 5]].mT)

    erase, add = torch.tensor([[[1.0] * 6, [1, 1, 1, 0, 0, 0]]]), torch.randn(1, 2, 6)
    expected = memory.clone()
    expected[0, :, 1], expected[0, :3, 4] = add[0, 0], 0
    expected[0, :, 4] += add[0, 1]
    torch.testing.assert_close(ntm.write(memory, at[:, [1, 4]], erase, add), expected)

    def moved(start, key, gate, shift):
        shifts = [20.0 if s == shift else -20.0 for s in (-1, 0, 1)]
        controls = torch.tensor([[[*key.atanh().tolist(), 20, gate, 20, *shifts]]])
        return ntm.address(memory, at[:, [start]], controls)

    for start, gate, shift, end in [(3, -20, 1, 4), (7, -20, 1, 0), (0, -20, -1, 7), (0, 20, 1, 6)]:
        torch.testing.assert_close(moved(start, memory[0, :, 5], gate, shift), at[:, [end]])


@given(st.lists(st.integers(0, 2), max_size=20))
def test_hard_actions_make_the_stack_a_list(actions):
    stack, listed = torch.zeros(1, 1, 4, 1), []
    for value, action in enumerate(actions, start=1):
        stack = update_stack(stack, torch.eye(3)[None, [action]], torch.full((1, 1, 1), value))
        listed = [[value, *listed][:4], listed[1:], listed][action]
        assert stack.flatten().tolist() == listed + [0] * (4 - len(listed))


@pytest.mark.parametrize("time", [1, 2, 3, 8, 13, 100])
def test_the_scan_and_its_gradient_equal_a_loop(time):
    a, b = (2 * torch.rand(2, time, 3, dtype=torch.float64, requires_grad=True) - 1 for _ in "ab")
    steps = [b[:, 0] + 0 * a[:, 0]]
    for t in range(1, time):
        steps.append(a[:, t] * steps[-1] + b[:, t])
    ours, theirs = scan(a, b) + 0 * a, torch.stack(steps, 1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(h.square().sum(), (a, b)) for h in (ours, theirs))
    )


@pytest.mark.parametrize("negative", [False, True])
def test_eigenvalues_are_negative_only_if_allowed(negative):
    layer = LinearRNN(3, 5, 1, negative).layers[0]
    assert (layer._terms(torch.randn(50, 15))[0] < 0).any() == negative


@pytest.mark.parametrize(
    "name", [name for name in BACKBONES if not name.startswith(("lstm", "trans"))]
)
@pytest.mark.slow
def test_each_trains_forced_and_latent_and_can_be_probed(cli, monkeypatch, name):
    monkeypatch.setattr(probe_all, "__defaults__", (3,))
    for side in ("forced", "latent"):
        fit_tiny(side, model__backbone=name, model__decomposition=side, model__phases=["oracle"])
        first, last = map(json.loads, Path(side, "metrics.jsonl").read_text().splitlines())
        assert last["train/stack_loss"] < first["train/stack_loss"]
    found = json.loads(cli("probe", "latent", "--json").out)
    assert found["probes"] and [row["site"] for row in found["interventions"]] == [
        site for site in (["layer 0"] if name == "stack_attention" else ["state"]) for _ in SWAPS
    ]
