"""Each fast path against the plain formula, for values and gradients."""

import copy
import itertools
import os
import platform
import subprocess
import sys
from functools import partial

import pytest
import torch
from helpers import assert_same, built, tiny
from torch import nn
from torch.nn.functional import cross_entropy, linear

from pdabench.config.sections import ModelConfig
from pdabench.data.batching import Request
from pdabench.errors import PdabenchWarning
from pdabench.formal.layout import Layout
from pdabench.kernels import heads as heads_kernel
from pdabench.kernels import library, running
from pdabench.kernels.agreement import WithProgram
from pdabench.kernels.program import Program
from pdabench.kernels.translations import Translation
from pdabench.models.backbones.attention import Dropout, SelfAttention, sinusoids
from pdabench.models.backbones.gru import GRU
from pdabench.models.backbones.lstm import LSTM
from pdabench.models.backbones.paper_transformer import TransformerDecoder, TransformerEncoder
from pdabench.models.backbones.rnn import RNN
from pdabench.models.backbones.stack_rnn import StackRNN
from pdabench.models.building import backbone_maker
from pdabench.models.encoder import BackboneEncoder
from pdabench.models.heads import Heads, LinearHeads, TwoLayerHeads, losses_of


@pytest.mark.parametrize(
    "batch, time, width, layers", [(1, 1, 1, 1), (37, 9, 41, 2), (70, 3, 6, 1)]
)
@pytest.mark.parametrize("backbone", [LSTM, GRU, RNN])
def test_a_recurrent_network_equals_torchs(path, backbone, batch, time, width, layers):
    model = backbone(5, width, layers)
    plain = copy.deepcopy(next(model.children())).double()
    inputs = (3 * torch.randn(batch, time, 5)).requires_grad_()
    lengths = torch.full((batch,), time)
    ours, theirs = model(inputs, lengths), plain(inputs.double())[0]
    assert_same(ours, [inputs, *model.parameters()], theirs, [inputs, *plain.parameters()])
    with torch.no_grad():
        torch.testing.assert_close(model(inputs, lengths), ours)


@pytest.mark.parametrize("stacks, depth, size", [(1, 1, 1), (2, 16, 4), (3, 2, 5), (1, 3, 2)])
def test_the_stack_rnn_equals_its_steps_in_double(path, stacks, depth, size):
    model = StackRNN(5, 13, 2, stacks, depth, size)
    for layer in model.layers:
        layer.controls.weight.data *= 5
    plain = copy.deepcopy(model).double()
    inputs, lengths = (3 * torch.randn(37, 21, 5)).requires_grad_(), torch.full((37,), 21)
    ours, theirs = model(inputs, lengths), plain(inputs.double(), lengths)
    assert_same(ours, [inputs, *model.parameters()], theirs, [inputs, *plain.parameters()])
    with torch.no_grad():
        torch.testing.assert_close(model(inputs, lengths), ours)


PROGRAMS = [
    *((name, {}) for name in ("lstm", "gru", "rnn", "stack_rnn", "transformer", "stack_attention")),
    *((name, {}) for name in ("deltanet", "mamba2", "slstm", "mlstm", "mixer:mamba2+attention")),
    ("deltanet", {"reflections": 3, "gated": True, "convolution": 1, "expansion": 0}),
    ("transformer", {"positions": "alibi", "norm": "rms", "heads": 3}),
    ("transformer", {"positions": "stick_breaking"}),
    ("gated_deltanet", {}),
    ("mamba2", {"convolution": 6}),
    ("linear_rnn", {}),
    ("linear_rnn", {"negative_eigenvalues": False}),
    ("grid_lstm", {}),
    ("grid_lstm", {"tied": False}),
    ("deltaproduct", {"heads": 2, "head_dim": 16}),
    ("mixer:mamba2+mlstm", {"heads": 2, "head_dim": 5, "convolution": 1}),
    ("stack_attention", {"head_dim": 6, "push_sigmoid": False}),
]


@pytest.mark.filterwarnings("error::pdabench.errors.PdabenchWarning")
@pytest.mark.parametrize(("name", "arguments"), PROGRAMS)
def test_a_batch_of_many_lengths_gives_the_gradient_of_the_whole_batch(path, name, arguments):
    if path == "torch":
        pytest.skip("this is what the kernels are compared with")
    model = backbone_maker(ModelConfig(backbone=name, layers=2, arguments=arguments))(5, 14)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    plain, lengths = copy.deepcopy(model).double(), torch.randint(1, 32, (230,))
    real = torch.arange(31) < lengths[:, None]
    inputs = torch.randn(230, 31, 5, requires_grad=True)
    # Padding that the kernel read would spoil its results.
    ours = model(inputs.where(real[..., None], torch.nan), lengths)
    theirs, direction = plain(inputs.double(), lengths)[real], torch.randn(int(real.sum()), 14)
    pairs = zip(
        (ours[real], *torch.autograd.grad(ours[real], [inputs, *model.parameters()], direction)),
        (theirs, *torch.autograd.grad(theirs, [inputs, *plain.parameters()], direction.double())),
        strict=True,
    )
    assert all((fast - exact).abs().max() <= 1e-3 * exact.abs().max() for fast, exact in pairs)
    with torch.no_grad():
        torch.testing.assert_close(model(inputs[:3], lengths[:3]), ours[:3], rtol=1e-4, atol=1e-4)


needs_kernels = pytest.mark.skipif(not library.available(), reason="needs Linux and a C compiler")


@pytest.mark.parametrize(("name", "arguments"), PROGRAMS)
def test_each_module_finds_its_translation(name, arguments):
    """A class that was renamed without its translation would only be slower, and say nothing."""
    for module in one_layer(name, arguments)(6, 8).modules():
        if isinstance(module, WithProgram):
            assert Translation.of(module).module is module
            assert module.new_kernel()


@needs_kernels
def test_a_subclass_with_another_forward_runs_no_kernel():
    class Doubled(LSTM):
        def forward(self, inputs, lengths):
            return 2 * super().forward(inputs, lengths)

    module = Doubled(5, 7, 1)
    with pytest.warns(PdabenchWarning, match="Doubled differs from its forward"):
        torch.testing.assert_close(output_of(module)[0], output_of(module, plain=True)[0])


@needs_kernels
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["lstm", "transformer"])
@pytest.mark.parametrize("vocabulary", [7, 8, 15, 16, 31, 32, 70])  # Around each number of lanes.
def test_a_kernel_that_looks_tokens_up_equals_torchs_embedding(name, threads, vocabulary, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    encoder = BackboneEncoder.of(ModelConfig(backbone=name, layers=1), vocabulary, 6, 8)
    plain = copy.deepcopy(encoder).double()
    tokens, lengths = torch.randint(vocabulary, (90, 9)), torch.randint(1, 10, (90,))
    assert encoder.backbone.kernel_on_tokens(tokens, encoder.embedding.weight)
    real = torch.arange(9) < lengths[:, None]
    ours, theirs = encoder(tokens, lengths), plain.backbone(plain.embedding(tokens), lengths)
    assert_same(ours[real], [*encoder.parameters()], theirs[real], [*plain.parameters()])
    for unknown in (-1, vocabulary):
        with pytest.raises(IndexError, match="outside the model's vocabulary"):
            encoder(tokens.index_fill(1, torch.tensor(0), unknown), lengths)


@needs_kernels
def test_a_linear_kernel_of_any_shape_equals_torchs():
    for inputs_size, outputs_size in zip(range(1, 200, 3), itertools.cycle((1, 5, 8, 13, 3))):
        layer, program = nn.Linear(inputs_size, outputs_size), Program()
        kernel = running.Kernel(program, program.linear(layer, program.new(inputs_size)))
        plain, inputs = copy.deepcopy(layer).double(), torch.randn(33, 17, inputs_size)
        ours, theirs = kernel(inputs.requires_grad_()), plain(inputs.double())
        assert_same(ours, [inputs, *layer.parameters()], theirs, [inputs, *plain.parameters()])


@pytest.mark.slow
@needs_kernels
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are those of x86")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_the_kernels_are_right_with_narrower_vectors(flag, tmp_path):
    tests = "any_shape or looks_tokens_up or many_lengths or equals_torchs"
    command = [sys.executable, "-m", "pytest", __file__, "-k", tests, "--basetemp", tmp_path]
    subprocess.run(command, env=os.environ | {"CC": f"cc {flag}"}, check=True)


@pytest.mark.parametrize("factors", [(1, 1), (0.5, 0.5), (2, -3), (1, None)])
def test_the_losses_of_several_heads_have_their_own_gradients(path, factors):
    layout = Layout(states=2, slots=3, slot_size=5, alpha=2)
    heads = nn.ModuleList(
        [TwoLayerHeads(layout.slot_parts(), 9, 4, shared=True), LinearHeads(layout.whole(), 4)]
    )
    hidden, shares = torch.randn(70, 34, requires_grad=True), torch.rand(70).round()
    targets, leaves = [torch.randint(4, (count, 70)) for count in (3, 1)], [*heads.parameters()]
    fast = losses_of(heads, hidden, targets, shares, 0.1)
    plain = [
        0.1 * cross_entropy(head(hidden), target, reduction="none").mean(0) @ shares
        for head, target in zip(heads, targets, strict=True)
    ]
    torch.testing.assert_close(list(fast), plain)

    def gradients(losses):
        total = sum(factor * loss for factor, loss in zip(factors, losses, strict=True) if factor)
        options = {"retain_graph": True, "materialize_grads": True}
        return torch.autograd.grad(total, [hidden, *leaves], **options)

    # Twice, since the kernel's first gradients are those that its forward pass left.
    for _ in range(2):
        torch.testing.assert_close(gradients(fast), gradients(plain))


def one_layer(name, arguments):
    return backbone_maker(ModelConfig(backbone=name, layers=1 + ("+" in name), arguments=arguments))


def output_and_input_gradient(model, inputs, lengths, direction):
    inputs, real = inputs.clone().requires_grad_(), torch.arange(inputs.shape[1]) < lengths[:, None]
    output = model(inputs, lengths).where(real[..., None], 0)
    return output.detach(), torch.autograd.grad(output, inputs, direction)[0]


@needs_kernels
@pytest.mark.filterwarnings("error::pdabench.errors.PdabenchWarning")
@pytest.mark.parametrize(("name", "arguments"), [*PROGRAMS, ("transformer_encoder", {})])
def test_inf_or_nan_in_one_string_reaches_no_other(name, arguments):
    model = one_layer(name, arguments)(6, 8).eval()
    # So many strings that each lane holds several.
    batch = {"inputs": torch.randn(200, 9, 6), "direction": torch.randn(200, 9, 8)}
    lengths, is_spoilt = torch.randint(2, 10, (200,)), torch.arange(200) % 5 == 0
    expected = output_and_input_gradient(model, lengths=lengths, **batch)
    for part, value in itertools.product(batch, [torch.inf, torch.nan]):
        spoilt = batch | {part: batch[part].clone()}
        spoilt[part][is_spoilt, 1] = value
        results = output_and_input_gradient(model, lengths=lengths, **spoilt)
        assert not results[1][is_spoilt].isfinite().all()
        for result, clean in zip(results, expected, strict=True):
            torch.testing.assert_close(result[~is_spoilt], clean[~is_spoilt])


@needs_kernels
@pytest.mark.filterwarnings("error::pdabench.errors.PdabenchWarning")
@pytest.mark.parametrize("scale", [10, 25])
@pytest.mark.parametrize(("name", "arguments"), [*PROGRAMS, ("deltaproduct", {})])
def test_with_large_weights_the_kernel_and_torch_agree_with_double(name, arguments, scale):
    torch.manual_seed(0)
    model = one_layer(name, arguments)(6, 8)
    for parameter in model.parameters():
        parameter.data *= scale
    # Short, since with such weights a recurrence magnifies rounding at each step.
    inputs, lengths = torch.randn(40, 6, 6), torch.full((40,), 6)
    with torch.no_grad():
        exact, fast = (
            copy.deepcopy(model).double()(inputs.double(), lengths),
            model(inputs, lengths),
        )
        with library.plain_torch():
            plain = model(inputs, lengths)
    for output in (fast, plain):
        assert (output - exact).abs().max() < 2e-3 * exact.abs().max()


@needs_kernels
@pytest.mark.parametrize("name", ["exp", "sigmoid", "softplus", "silu"])
def test_a_function_is_accurate_relative_to_its_value_however_small(name):
    program, inputs = Program(), torch.linspace(-80, 80, 2000).view(1, -1, 1)
    kernel = running.Kernel(program, program.function(name, program.new(1)))
    exact = (torch.exp if name == "exp" else getattr(nn.functional, name))(inputs.double())
    torch.testing.assert_close(kernel(inputs).double(), exact, rtol=1e-6, atol=0)


@pytest.mark.parametrize("name", ["deltanet", "mamba2", "slstm", "mlstm", "stack_attention"])
def test_an_edit_inside_a_mixer_is_what_gets_trained(monkeypatch, name):
    if not library.available():
        pytest.skip("the kernels need Linux and a C compiler")
    model = backbone_maker(ModelConfig(backbone=name, layers=2))(5, 14)
    output_of(model)
    kind = type(model.layers[1].mixer)
    monkeypatch.setattr(kind, "forward", lambda *given, usual=kind.forward: 1.1 * usual(*given))
    with pytest.warns(PdabenchWarning, match="differs from its forward"):
        ours = output_of(model)[0]
    with library.plain_torch():
        torch.testing.assert_close(ours, output_of(model)[0], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("tokens", [1, 1203])
@pytest.mark.parametrize("kind", ["forced", "latent", "state"])
def test_heads_equal_one_mlp_for_each_slot(path, kind, tokens):
    layout = Layout(states=2, slots=3, slot_size=5, alpha=2)
    windows = {
        "forced": layout.slot_parts(),
        "latent": layout.whole(3),
        "state": layout.state_part(),
    }
    heads = TwoLayerHeads(windows[kind], middle=13, classes=7, shared=kind == "forced")
    hidden = (4 * torch.randn(tokens, 34)).requires_grad_()
    parts = {"forced": hidden[:, 4:].split(10, 1), "latent": [hidden] * 3, "state": [hidden[:, :4]]}
    logits = []
    for slot, part in enumerate(parts[kind]):
        w1, b1, w2, b2 = (p[slot % len(p)].double() for p in heads.parameters())
        logits.append(linear(linear(part.double(), w1, b1).sigmoid(), w2, b2))
    logits = torch.stack(logits).mT
    targets, shares = torch.randint(7, (len(logits), tokens)), torch.rand(tokens).round()
    shares[0] = 0.5
    losses = cross_entropy(logits, targets, reduction="none")

    scores = heads.score(hidden.detach(), targets, with_probabilities=True)
    torch.testing.assert_close(scores.losses, losses.float())
    torch.testing.assert_close(scores.probabilities, logits.softmax(1).float())
    assert torch.equal(scores.best, logits.argmax(1))
    leaves = [hidden, *heads.parameters()]
    assert_same(
        heads.loss(hidden, targets, shares), leaves, losses.mean(0) @ shares.double(), leaves
    )


@pytest.mark.parametrize("backbone", [TransformerDecoder, TransformerEncoder])
def test_transformer_equals_torchs(path, backbone):
    model = backbone(6, 24, layers=1).eval()
    layer = model.layers[0]
    plain = nn.TransformerEncoderLayer(24, 8, 32, dropout=0.0, batch_first=True)
    for ours, theirs in zip(layer.parameters(), plain.parameters(), strict=True):
        theirs.data = ours.data.clone()
    inputs = torch.randn(19, 7, 6, requires_grad=True)
    lengths = torch.randint(1, 8, (19,))
    real = torch.arange(7) < lengths[:, None]
    future = torch.ones(7, 7, dtype=torch.bool).triu(1) if backbone.causal else None
    wide = model.widen(inputs)
    theirs = plain(wide + sinusoids(7, wide), future, src_key_padding_mask=~real)
    ours = model(inputs, lengths)
    assert_same(
        ours[real], [inputs, *layer.parameters()], theirs[real], [inputs, *plain.parameters()]
    )


def test_positions_follow_equation_4():
    signal = sinusoids(9, torch.zeros(5))
    for column, wave in enumerate([torch.sin, torch.cos, torch.sin, torch.cos, torch.sin]):
        torch.testing.assert_close(
            signal[:, column], wave(torch.arange(9) / 10_000 ** (column // 2 * 2 / 5))
        )


def test_attention_dropout_equals_a_mask_on_the_weights(path):
    if path == "torch":
        pytest.skip("this is torch's own dropout")
    batch, time, heads = 100, 6, 3
    qkv, lengths = torch.randn(batch, time, 3, heads, time), torch.full((batch,), time)

    def attend(qkv):
        torch.manual_seed(1)
        program = Program()
        parts = program.new(3 * heads * time).chunk(3 * heads)
        by_head = [
            program.attention(parts[h::heads], h, False, False, 0, 0.25) for h in range(heads)
        ]
        outputs = running.Kernel(program, program.cat(by_head))(qkv.flatten(2), lengths)
        return outputs.unflatten(2, (heads, time)).transpose(1, 2)

    # With the identity as values, the output is the weights themselves.
    probe = qkv.clone()
    probe[:, :, 2] = torch.eye(time)[:, None]
    kept = attend(probe) > 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    for axis in range(4):
        agree = (kept == kept.roll(1, axis)).float().mean().item()
        assert agree == pytest.approx(0.75**2 + 0.25**2, abs=0.03)
    query, key, value = qkv.requires_grad_().double().permute(2, 0, 3, 1, 4)
    plain = ((query @ key.mT / time**0.5).softmax(-1) * kept / 0.75) @ value
    assert_same(attend(qkv), [qkv], plain, [qkv])


def test_dropout_drops_a_tenth_and_keeps_the_mean(path):
    inputs = torch.ones(333, 301, requires_grad=True)
    outputs = Dropout(0.1)(inputs)
    assert outputs.unique().tolist() == pytest.approx([0, 1 / 0.9], abs=1e-4)
    for offset in range(4):
        assert (outputs.flatten()[offset::4] == 0).float().mean() == pytest.approx(0.1, abs=0.01)
    assert torch.equal(torch.autograd.grad(outputs.sum(), inputs)[0], outputs)
    assert torch.equal(Dropout(0.1).eval()(inputs), inputs)


@pytest.mark.slow
def test_the_training_step_can_be_traced_for_compilation():
    """With the backend that traces forward and backward, but generates no code."""
    changes = {"model__backbone": "transformer_decoder", "model__loss_weighting": "uncertainty"}
    data, model = built(tiny(**changes, model__phases=["joint"]))
    batch = next(data.batches(Request("train", model.objectives)).evaluation())
    compiled = torch.compile(model.eval().loss, dynamic=True, backend="aot_eager")
    leaves = [p for name, p in model.named_parameters() if "qkv.bias" not in name]
    assert_same(compiled(batch)[0], leaves, model.loss(batch)[0], leaves)


def test_nan_is_not_swallowed(path):
    inputs = torch.full((2, 2, 3), torch.nan)
    assert LSTM(3, 4, 1)(inputs, torch.tensor([2, 2])).isnan().all()
    heads = TwoLayerHeads(Layout(1, 1, 2).whole(), 4, 3)
    heads.bias2.data[0, 2] = torch.nan
    assert heads.loss(torch.zeros(2, 3), torch.zeros(1, 2, dtype=torch.long), torch.ones(2)).isnan()


def test_without_a_compiler_torch_takes_over(monkeypatch):
    if not library.available():
        pytest.skip("the kernels need Linux and a C compiler")
    monkeypatch.setenv("CC", "no-such-compiler")
    library._library.cache_clear()
    try:
        with pytest.warns(PdabenchWarning, match="plain torch"):
            assert LSTM(3, 4, 1)(torch.zeros(2, 2, 3), torch.tensor([2, 2])).shape == (2, 2, 4)
    finally:
        library._library.cache_clear()


EDITS = {
    "scaled": lambda self, output: 1.1 * output,
    "noisy in training": lambda self, output: output + self.training * torch.randn_like(output),
    "half the gradient": lambda self, output: (output + output.detach()) / 2,
    "late steps": lambda self, output: output * (torch.arange(output.shape[1]) < 40)[:, None],
}
MODULES = {
    LSTM: lambda: LSTM(5, 7, 2),
    GRU: lambda: GRU(5, 7, 2),
    RNN: lambda: RNN(5, 7, 2),
    StackRNN: lambda: StackRNN(5, 7, 2),
    SelfAttention: lambda: SelfAttention(5, 8, causal=True, dropout=0.1, head_size=2),
    TwoLayerHeads: lambda: TwoLayerHeads(Layout(1, 1, 4).whole(), 4, 50),
}


def output_of(module, plain=False):
    """As training calls it, or else by its `forward` alone."""
    torch.manual_seed(1)
    inputs, lengths = torch.randn(2, 50, 5, requires_grad=True), torch.tensor([50, 50])
    if not isinstance(module, Heads):
        return (module.forward if plain else module)(inputs, lengths), inputs
    targets, hidden = torch.randint(50, (1, 100)), inputs.flatten(0, 1)
    if plain:
        return cross_entropy(module.forward(hidden), targets, reduction="sum"), inputs
    return module.loss(hidden, targets, torch.ones(100)), inputs


@pytest.mark.parametrize("kind", MODULES)
def test_an_unedited_module_runs_its_kernel(monkeypatch, kind):
    if not library.available():
        pytest.skip("the kernels need Linux and a C compiler")
    module, calls = MODULES[kind](), []
    output_of(module)
    for caller in (running, heads_kernel):
        monkeypatch.setattr(caller, "call", lambda *given: calls.append(library.call(*given)))
    output_of(module)
    assert calls


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("kind", MODULES)
def test_an_edit_of_forward_is_what_gets_trained(monkeypatch, kind, edit):
    if not library.available():
        pytest.skip("the kernels need Linux and a C compiler")
    module, forward = MODULES[kind](), kind.forward
    output_of(module)
    monkeypatch.setattr(kind, "forward", lambda self, *x: EDITS[edit](self, forward(self, *x)))
    with pytest.warns(PdabenchWarning, match="differs from its forward"):
        ours, inputs = output_of(module)
    plain, plain_inputs = output_of(module, plain=True)
    assert_same(ours, [inputs], plain, [plain_inputs])


@pytest.mark.parametrize("kind, network", [(LSTM, nn.LSTM), (GRU, nn.GRU), (RNN, nn.RNN)])
def test_a_network_of_another_shape_runs_on_torch(kind, network):
    if not library.available():
        pytest.skip("the kernels need Linux and a C compiler")
    module = MODULES[kind]()
    setattr(module, kind.__name__.lower(), network(5, 7, batch_first=True, bidirectional=True))
    with pytest.warns(PdabenchWarning, match="differs from its forward"):
        assert output_of(module)[0].shape == (2, 50, 14)


def test_a_hook_is_not_passed_by():
    module = LSTM(5, 7, 1)
    module.register_forward_hook(lambda module, inputs, output: 0 * output)
    assert not output_of(module)[0].any()
