"""`trainer.compile`, and when `compare` turns it on. Most tests stand in for torch's compiler."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import pytest
import torch
from helpers import (
    PDABENCH,
    ROOT,
    SMALL_SUITE,
    TINY,
    Killed,
    assert_same_run,
    built,
    fit_tiny,
    small_settings,
    tiny,
    tiny_flags,
    weights,
)
from torch.fx.experimental.proxy_tensor import make_fx

from pdabench.errors import InputError, PdabenchWarning
from pdabench.experiments import comparison
from pdabench.models import compiling
from pdabench.models.checks import PythonLoop
from pdabench.runs.checkpoints import Checkpoints
from pdabench.runs.copies import SentClass
from pdabench.runs.folder import RunFolder
from pdabench.user_code.notebook import RECEIVED_DESCRIPTIONS

CELLS = f"{ROOT}/benchmarks/plain_cells.py:"
RECURRENCE = f"mixer:{CELLS}GatedRecurrence"
SHORT = {"data__max_length": 6, "data__m": 2, "model__phases": ["oracle"], "model__hidden_size": 12}
LAYERS = """
import random

import lightning
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Sum(nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.linear, self.calls = nn.Linear(d_model, d_model), 0

    def forward(self, inputs):
        states = [self.linear(inputs[:, 0])]
        for step in range(1, inputs.shape[1]):
            states.append(self.next(states[-1]) / 2 + self.linear(inputs[:, step]))
        return torch.stack(states, 1)

    def next(self, state):
        return state

class Dropping(Sum):
    def next(self, state):
        return nn.functional.dropout(state, 0.2, self.training)

class Branching(Sum):
    def next(self, state):
        return state if state.isfinite().all() else -state

class Rotating(Sum):
    def forward(self, inputs):
        states = [0j]
        for values in self.linear(inputs).unbind(1):
            states.append(0.5j * states[-1] + values)
        return torch.stack(states[1:], 1).real

class Caching(Sum):
    longest_batch = 0

    def forward(self, inputs):
        self.longest_batch = max(self.longest_batch, 0 if self.training else len(inputs))
        return super().forward(inputs)

class Exploding(Sum):
    def forward(self, inputs):
        return super().forward(inputs) * (2 - self.linear.bias.abs().max()).sqrt()

class Counting(Sum):
    def next(self, state):
        self.calls += 1
        return state

class SkippingAtRandom(Sum):
    def next(self, state):
        return state * (not self.training or random.random() < 0.8)

class Centring(Sum):
    def __init__(self, d_model):
        super().__init__(d_model)
        self.register_buffer("mean", torch.zeros(d_model))

    def forward(self, inputs):
        outputs = super().forward(inputs - self.mean.clone())
        if self.training:
            self.mean.lerp_(inputs.detach().mean((0, 1)), 0.1)
        return outputs

class StartingAtZero(Sum):
    def __init__(self, d_model):
        super().__init__(d_model)
        self.gate = nn.Parameter(torch.zeros(d_model))

    def forward(self, inputs):
        return self.gate * super().forward(inputs).tanh()

class Recomputing(Sum):
    def forward(self, inputs):
        if not inputs.requires_grad:
            return super().forward(inputs)
        return checkpoint(super().forward, inputs, use_reentrant=True)

class InPlace(Sum):
    causal = True

    def __init__(self, input_size, hidden_size, layers):
        super().__init__(hidden_size)
        self.widen = nn.Linear(input_size, hidden_size)

    def forward(self, inputs, lengths):
        inputs *= 2
        return super().forward(self.widen(inputs))

class Ablating(lightning.Callback):
    def on_train_epoch_start(self, trainer, module):
        for name, part in module.named_modules():
            if trainer.current_epoch == 1 and name.endswith("mixer.linear"):
                part.register_forward_hook(lambda part, _, output: output / (1 + part.training))
"""


def as_traced(graph, inputs):
    return graph


def scaled_by(factor):
    return lambda graph, inputs: lambda *tensors: [factor * out for out in graph(*tensors)]


def with_a_wrong_gradient_for_the_mixer(graph, inputs):
    def run(*tensors):
        return graph(*(2 * t - t.detach() if t.shape == (12, 12) else t for t in tensors))

    return run


ROUNDS_DIFFERENTLY = scaled_by(1 + 1e-6)


@pytest.fixture
def compile_with(monkeypatch):
    """Replace Inductor by a backend. The list gets each graph that is compiled."""
    torch_compile, graphs = torch.compile, []

    def forget():
        torch.compiler.reset()
        compiling._layer_compiler.cache_clear()
        compiling._whole_compiler.cache_clear()

    def use(backend):
        def counting(graph, inputs):
            graphs.append(graph)
            return backend(graph, inputs)

        def stand_in(function, mode=None, options=None, **others):
            return torch_compile(function, backend=counting, **others)

        forget()
        monkeypatch.setattr(torch, "compile", stand_in)
        monkeypatch.setattr("torch._inductor.cpp_builder.get_cpp_compiler", lambda: "g++")
        return graphs

    yield use
    forget()


def killed_after_an_epoch(monkeypatch, train):
    save = Checkpoints.save_progress

    def save_and_die(checkpoints, progress):
        save(checkpoints, progress)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Checkpoints, "save_progress", save_and_die)
        train()


def why_uncompiled(result):
    return "".join(note for note in result["notes"] if "trained uncompiled" in note)


def are_equal(first, second):
    return all(map(torch.equal, weights(first, 0).values(), weights(second, 0).values()))


@pytest.mark.parametrize(
    ("backbone", "loop"),
    [
        (RECURRENCE, PythonLoop(multiplies_by_weights=False, is_complex=False)),
        (f"{CELLS}Stepping", PythonLoop(multiplies_by_weights=True, is_complex=False)),
        (f"{CELLS}PlainGRU", None),
        ("mixer:cases/models/gpu_rules.py:Base", None),
    ],
)
def test_a_loop_in_python_is_told_from_a_whole_sequence_at_once(cases, backbone, loop):
    assert built(tiny(model__backbone=backbone))[1].checked.python_loop == loop


@pytest.mark.parametrize(
    ("backbone", "by_layer", "graph_count"),
    [(f"{RECURRENCE}+deltanet", True, 2), (f"{CELLS}Stepping", True, 1), (RECURRENCE, False, 1)],
)
def test_layers_and_runs_share_what_is_compiled_and_train_as_the_plain_ones(
    compile_with, monkeypatch, tmp_path, backbone, by_layer, graph_count
):
    if not by_layer:  # As on a GPU.
        monkeypatch.setattr(compiling.CompiledBackbone, "_is_by_layer", lambda *_: False)
    graphs = compile_with(ROUNDS_DIFFERENTLY)
    train = partial(
        fit_tiny, model__backbone=backbone, model__layers=3, data__batching="by_length", **SHORT
    )
    train(tmp_path / "plain")
    train(tmp_path / "another seed", trainer__compile=True, seed=1)
    result = train(tmp_path / "compiled", trainer__compile=True)
    assert len(graphs) == graph_count and not why_uncompiled(result)
    assert not are_equal(tmp_path / "compiled", tmp_path / "plain")
    compiled, plain = (weights(tmp_path / name, 0) for name in ("compiled", "plain"))
    torch.testing.assert_close(compiled, plain, atol=1e-3, rtol=0)


NOTEBOOK_CELL = """
import torch

decays = [0.5]

def decayed(state):
    return decays[0] * state

class Leaky(torch.nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.values = torch.nn.Linear(d_model, d_model)

    def forward(self, inputs):
        states = [torch.zeros_like(inputs[:, 0])]
        for value in self.values(inputs).unbind(1):
            states.append(decayed(states[-1]) + value)
        return torch.stack(states[1:], 1)
"""


def test_a_notebooks_layer_is_compiled_once_in_a_worker(compile_with, monkeypatch, tmp_path):
    (cell := tmp_path / "cell.py").write_text(NOTEBOOK_CELL)
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    exec(compile(NOTEBOOK_CELL, cell, "exec"), vars(notebook))
    sent = SentClass.of("Leaky")

    monkeypatch.setitem(sys.modules, "__main__", worker := ModuleType("__main__"))
    monkeypatch.setattr("pdabench.runs.copies.RECEIVED_BYTECODE", {})
    monkeypatch.setitem(RECEIVED_DESCRIPTIONS, "Leaky", None)
    graphs = compile_with(as_traced)
    settings = SHORT | {"model__backbone": "mixer:__main__:Leaky", "trainer__compile": True}
    for run in ("first", "second"):
        sent.install("Leaky")
        assert not why_uncompiled(fit_tiny(tmp_path / run, **settings))
        # What one run leaves in a global must not reach the next.
        worker.decays[0] = 0.9
    # One graph is the layer's, and one is that of the block around it.
    assert len(graphs) == 2 and are_equal(tmp_path / "first", tmp_path / "second")


@pytest.mark.parametrize(
    ("layer", "backend", "cause"),
    [
        ("Sum", lambda graph, inputs: 1 / 0, "compiling failed with ZeroDivisionError"),
        ("Sum", scaled_by(2), "other results"),
        ("Dropping", as_traced, "random numbers"),
        ("StartingAtZero", with_a_wrong_gradient_for_the_mixer, "other results"),
        ("SkippingAtRandom", as_traced, "random numbers"),
        ("Centring", as_traced, "updates a buffer"),
        ("Recomputing", as_traced, "compiling failed"),
        ("Branching", as_traced, "compiling failed"),
        ("Counting", as_traced, "changes one of its attributes"),
    ],
)
def test_what_cannot_be_compiled_trains_exactly_as_without(
    compile_with, tmp_path, layer, backend, cause
):
    (tmp_path / "layers.py").write_text(LAYERS)
    compile_with(backend)
    backbone = f"mixer:{tmp_path}/layers.py:{layer}"
    train = partial(fit_tiny, model__backbone=backbone, data__batching="by_length", **SHORT)
    train(tmp_path / "plain")
    with pytest.warns(PdabenchWarning, match=cause):
        result = train(tmp_path / "asked", trainer__compile=True)
    assert cause in why_uncompiled(result)
    assert_same_run(tmp_path / "asked", tmp_path / "plain")


def test_an_attribute_that_changes_later_compiles_nothing_more(compile_with, tmp_path):
    (tmp_path / "layers.py").write_text(LAYERS)
    graphs = compile_with(as_traced)
    train = partial(fit_tiny, model__backbone=f"mixer:{tmp_path}/layers.py:Caching", **SHORT)
    train(tmp_path / "plain")
    assert not why_uncompiled(train(tmp_path / "compiled", trainer__compile=True))
    assert len(graphs) == 2
    torch.testing.assert_close(weights(tmp_path / "compiled", 0), weights(tmp_path / "plain", 0))


def test_a_backbone_that_changes_its_inputs_in_place_is_compiled(compile_with, tmp_path):
    (tmp_path / "layers.py").write_text(LAYERS)
    graphs, backbone = compile_with(as_traced), f"{tmp_path}/layers.py:InPlace"
    result = fit_tiny(tmp_path / "run", model__backbone=backbone, trainer__compile=True, **SHORT)
    assert graphs and not why_uncompiled(result)


def test_a_hook_that_is_added_after_compiling_takes_effect(compile_with, tmp_path):
    (tmp_path / "layers.py").write_text(LAYERS)
    graphs = compile_with(as_traced)
    settings = SHORT | {"model__backbone": f"mixer:{tmp_path}/layers.py:Sum"}
    settings["trainer__callbacks"] = [{"class_path": f"{tmp_path}/layers.py:Ablating"}]
    fit_tiny(tmp_path / "plain", **settings)
    fit_tiny(tmp_path / "compiled", trainer__compile=True, **settings)
    last = (Checkpoints(RunFolder(tmp_path / name)) for name in ("compiled", "plain"))
    assert graphs
    torch.testing.assert_close(*(run.load_progress()["weights"] for run in last))


@pytest.mark.parametrize("began_compiled", [True, False])
def test_a_run_resumes_as_it_began(compile_with, monkeypatch, tmp_path, began_compiled):
    compile_with(ROUNDS_DIFFERENTLY)
    train = partial(fit_tiny, model__backbone=RECURRENCE, trainer__compile=began_compiled, **SHORT)
    train(tmp_path / "unbroken")
    killed_after_an_epoch(monkeypatch, partial(train, tmp_path / "resumed"))
    with pytest.warns(PdabenchWarning, match="as it was when this run began"):
        train(tmp_path / "resumed", trainer__compile=not began_compiled)
    assert_same_run(tmp_path / "resumed", tmp_path / "unbroken")


def test_a_run_under_debug_is_recorded_as_uncompiled(cli, tmp_path):
    flags = tiny_flags(run_dir=tmp_path / "run", trainer__compile=True, **SHORT)
    assert cli("fit", *flags, "--debug").status == 0
    assert not RunFolder(tmp_path / "run").config().trainer.compile


def test_a_compiled_layer_that_diverges_is_traced_to_its_line(compile_with, tmp_path):
    (tmp_path / "layers.py").write_text(LAYERS)
    graphs = compile_with(as_traced)
    settings = SHORT | {"trainer__compile": True, "model__lr": 5, "data__batch_size": 8}
    with pytest.raises(InputError, match=r"at step 2\. .*sqrt.*layers\.py"):
        fit_tiny(
            tmp_path / "run", model__backbone=f"mixer:{tmp_path}/layers.py:Exploding", **settings
        )
    assert graphs


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_resumed_run_is_checked_on_its_first_weights_and_ends_as_an_unbroken_one(
    compile_with, monkeypatch, tmp_path, precision
):
    checked_outputs = []
    output_and_gradient = compiling.CompiledBackbone._output_and_gradients

    def recording(*arguments):
        results = output_and_gradient(*arguments)
        checked_outputs.append(results[0])
        return results

    monkeypatch.setattr(compiling.CompiledBackbone, "_output_and_gradients", recording)
    settings = SHORT | {"trainer__compile": True, "trainer__precision": precision}
    train = partial(fit_tiny, model__backbone=RECURRENCE, **settings)
    compile_with(ROUNDS_DIFFERENTLY)
    assert not why_uncompiled(train(tmp_path / "unbroken"))
    killed_after_an_epoch(monkeypatch, partial(train, tmp_path / "resumed"))
    compile_with(ROUNDS_DIFFERENTLY)
    train(tmp_path / "resumed")
    assert_same_run(tmp_path / "resumed", tmp_path / "unbroken")
    assert torch.equal(checked_outputs[0], checked_outputs[-3])


# When `compare` compiles


@pytest.fixture
def compare(cli, monkeypatch, trials_run_here):
    """Run a comparison of one run, which compiles from 8 steps on."""
    monkeypatch.setattr(comparison, "_FEWEST_STEPS_TO_COMPILE", 8)
    suite = SMALL_SUITE | {"seeds": 1, "rates": [0.01], "steps": 8, "target": 1}
    suite["data"] = suite["data"] | {"max_length": 6, "batch_size": 32}
    suite["model"] = suite["model"] | {"schedule": "wsd", "patience": None}
    Path("suite.yaml").write_text(json.dumps(suite))

    def run(*flags, out="out", backbone=RECURRENCE):
        options = ("--backbones", backbone, "--out", out, "--jobs", 1, *flags)
        return cli("compare", "--suite", "suite.yaml", *options)

    monkeypatch.setattr("pdabench.pages.page.Page.write", lambda *_, **__: None)
    return run


@pytest.mark.parametrize(
    ("backbone", "flags", "compiles"),
    [
        (RECURRENCE, [], True),
        (RECURRENCE, ["--steps", 7], False),
        (RECURRENCE, ["--data.max_length", 66], False),
        (RECURRENCE, ["--trainer.compile", "false"], False),
        (RECURRENCE, ["--trainer.callbacks", "[{class_path: lightning.Callback}]"], False),
        (f"{CELLS}PlainGRU", [], False),
        (f"{CELLS}Stepping", [], False),
        (f"{CELLS}Stepping", ["--steps", 20_000], True),
        ("mixer:layers.py:Rotating", [], False),
        ("stack_rnn", [], False),
    ],
)
def test_only_a_long_training_of_a_users_loop_is_compiled(compare, backbone, flags, compiles):
    Path("layers.py").write_text(LAYERS)
    done = compare("--dry_run", *flags, backbone=backbone)
    assert done.status == 0, done.err
    assert ("seconds for compiling" in done.out) == compiles


def test_a_comparison_keeps_its_uncompiled_runs_and_resumes_them_uncompiled(
    compare, compile_with, monkeypatch, trials_run_here
):
    graphs = compile_with(ROUNDS_DIFFERENTLY)
    compare("--trainer.compile", "false", out="unbroken")
    assert compare(out="unbroken").status == 0 and len(trials_run_here) == 1
    killed_after_an_epoch(monkeypatch, partial(compare, "--trainer.compile", "false"))
    compare()
    assert_same_run(trials_run_here[0].folder.path, trials_run_here[-1].folder.path)
    assert not graphs


@pytest.mark.slow
@pytest.mark.parametrize(("first_limit", "is_continued"), [(6, False), (8, True)])
def test_a_higher_step_limit_gives_the_result_of_a_fresh_run(
    compare, compile_with, trials_run_here, first_limit, is_continued
):
    compile_with(ROUNDS_DIFFERENTLY)
    assert "compiles its model" in compare("--steps", 12, out="fresh").err
    compare("--steps", first_limit)
    compare("--steps", 12)
    fresh, _, longer = (trial.folder for trial in trials_run_here)
    assert longer.config().trainer.compile
    assert_same_run(fresh.path, longer.path)
    steps, fresh_steps = (run.result().timing["steps_trained"] for run in (longer, fresh))
    assert (steps < fresh_steps) == is_continued


# The rewrites of the graph


@pytest.mark.parametrize(
    "read",
    [
        lambda x: [x[:, n] for n in range(5)],
        lambda x: [x[:, n : n + 1] for n in range(5)],
        lambda x: [x[:, n] for n in (1, 2)] + [x[:, -7:1]],
        lambda x: [x[..., n] for n in (-1, 0, 2)],
        lambda x: [x[:, n] for n in (1, 1, 3, -2)] + [x.cumsum(1), x[:, 2:4]],
    ],
)
def test_the_gradients_of_steps_are_concatenated(read):
    def gradient(inputs):
        loss = sum((n * part).sin().sum() for n, part in enumerate(read(inputs), start=1))
        return torch.autograd.grad(loss, inputs)[0]

    inputs = torch.randn(2, 5, 3, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    graph = rewritten(gradient, inputs)
    assert "aten.cat" in graph.code
    torch.testing.assert_close(graph(inputs), gradient(inputs))


def test_large_products_keep_their_values():
    def products(tall, wide, bias):
        outputs = torch.addmm(bias, tall, wide)
        return outputs, outputs @ wide.T, outputs.T @ tall, tall.T @ outputs, wide @ wide.T

    generator = torch.Generator().manual_seed(0)
    shapes = [(1000, 30), (30, 80), (80,)]
    operands = [torch.randint(-3, 4, shape, generator=generator).float() for shape in shapes]
    graph = rewritten(products, *operands)
    if "pdabench.product" not in graph.code:
        pytest.skip("this processor keeps torch's usual products")
    assert graph.code.count("pdabench.product") == 4
    torch.testing.assert_close(graph(*operands), products(*operands), check_stride=True)


def rewritten(function, *inputs):
    from torch._inductor.decomposition import select_decomp_table

    from pdabench.models.graph_rewrites import CpuRewrites

    graph = make_fx(function, select_decomp_table(), tracing_mode="fake")(*inputs)
    CpuRewrites()(graph.graph)
    graph.recompile()
    return graph


# With torch's own compiler


@pytest.mark.slow
def test_a_compiled_run_resumes_bit_for_bit_in_another_process(monkeypatch, tmp_path):
    settings = SHORT | {"model__backbone": f"mixer:{CELLS}BlockDiagonal", "model__layers": 2}
    fit_tiny(tmp_path / "plain", **settings)
    settings["trainer__compile"] = True
    assert not why_uncompiled(fit_tiny(tmp_path / "unbroken", **settings))
    killed_after_an_epoch(monkeypatch, partial(fit_tiny, tmp_path / "resumed", **settings))
    flags = tiny_flags(run_dir=tmp_path / "resumed", **settings)
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    subprocess.run([*PDABENCH, "fit", *flags], env=os.environ | threads, check=True)
    assert_same_run(tmp_path / "resumed", tmp_path / "unbroken")
    assert not are_equal(tmp_path / "unbroken", tmp_path / "plain")
    compiled, plain = (weights(tmp_path / name, 0) for name in ("unbroken", "plain"))
    torch.testing.assert_close(compiled, plain, atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [TINY | {"model.backbone": RECURRENCE}, small_settings("algorithmic")]
)
def test_without_a_compiler_a_run_trains_uncompiled(tmp_path, settings):
    settings = settings | {"trainer.compile": True, "trainer.max_epochs": 1, "run_dir": "run"}
    missing = {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    command = [*PDABENCH, "fit", "--config", json.dumps(settings)]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | missing, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert "trains uncompiled" in done.stderr and "compiler" in done.stderr
