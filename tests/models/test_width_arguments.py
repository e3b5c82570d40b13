"""Which of a mixer's arguments get the width."""

import copy
import json
import shutil
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import ROOT, built, fit_tiny, tiny
from torch import nn

import pdabench
from pdabench.config.resolve import resolve, resolve_model
from pdabench.errors import InputError, PdabenchWarning
from pdabench.models.arguments import MixerCall
from pdabench.models.building import backbone_maker

LAYERS = """
from dataclasses import dataclass
from torch import nn

class Plain(nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.map = nn.Linear(d_model, d_model)
    def forward(self, x):
        return self.map(x).cumsum(1)

@dataclass
class Settings:
    stretch: float = 2.0
    embedding_dim: int = 16

class WidthIsSecond(Plain):
    def __init__(self, config: Settings):
        super().__init__(config.embedding_dim)
        self.stretch = config.stretch

class Configured(Plain):
    def __init__(self, config):
        super().__init__(config.n_embd)
        self.heads = config["n_head"]

class LayerConfig:
    def __init__(self, heads=2, inner=5):
        self.heads, self.inner = heads, inner

class Annotated(Plain):
    def __init__(self, spec: LayerConfig):
        super().__init__(spec.inner)

class TwoWidths(Plain):
    def __init__(self, input_dim, hidden_dim):
        super().__init__(input_dim)
        self.map = nn.Linear(input_dim, hidden_dim)

class WindowWidth(nn.Module):
    def __init__(self, channels, width=3):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, width, padding=width - 1, groups=channels)
    def forward(self, x):
        return self.conv(x.mT)[..., : x.shape[1]].mT
"""
QUICK = {"model__phases": ["oracle"], "trainer__max_epochs": 1, "model__hidden_size": 12}


@pytest.fixture(autouse=True)
def layers(cases):
    Path("cell.py").write_text(LAYERS)


def arguments_of(signature, **given):
    """Build a class with this signature at width 24, and return what its constructor got."""
    names = {"nn": nn}
    body = "super().__init__(); self.got = dict(locals())"
    exec(f"class Layer(nn.Module):\n def __init__(self, {signature}): {body}", names)
    return MixerCall(names["Layer"], None, given)(24, 0, given).got


@pytest.mark.parametrize(
    ("signature", "given", "expected"),
    [
        ("channels, width=3", {}, ["channels"]),
        ("channels, width=16", {}, ["channels"]),
        ("size, dim=-1", {}, ["size"]),
        ("stretch=2.0, n_embd=16", {}, ["n_embd"]),
        ("heads, d_model", {"heads": 2}, ["d_model"]),
        ("kernel, c", {"kernel": 2}, ["c"]),
        ("width=64, heads=4", {}, ["width"]),
        ("mode='chunk', d_model=None, hidden_size=1024", {}, ["d_model"]),
        ("input_size, hidden_size=64", {}, ["input_size", "hidden_size"]),
        ("dim, hidden_size", {}, ["dim", "hidden_size"]),
        ("dim, hidden_size=64, channels=3", {}, ["dim"]),
        ("n, /", {}, ["n"]),
    ],
)
def test_the_width_goes_to_the_argument_that_is_named_for_it(signature, given, expected):
    got = arguments_of(signature, **given)
    assert [name for name, value in got.items() if value == 24] == expected


@pytest.mark.parametrize(
    "signature",
    [
        "stretch=2.0, e=16",
        "window",
        "dropout=0.1",
        "heads, d_model",
        "dim=16, hidden_size=64",
        "cfg",
    ],
)
def test_in_doubt_the_class_is_refused_with_the_way_out(signature):
    with pytest.raises(InputError, match=r"--model\.width_arguments"):
        arguments_of(signature)


@pytest.mark.parametrize(
    ("name", "keys", "note"),
    [
        ("WidthIsSecond", {}, "as its config's field embedding_dim."),
        ("WindowWidth", {}, "as its argument channels."),
        (
            "Configured",
            {"model__width_arguments": "n_embd", "model__arguments": {"n_head": 2}},
            "as its config's field n_embd.",
        ),
        ("Annotated", {"model__width_arguments": ["inner"]}, "as its config's field inner."),
        (
            "TwoWidths",
            {"model__width_arguments": "input_dim,hidden_dim"},
            "as its arguments hidden_dim and input_dim.",
        ),
    ],
)
def test_it_trains_says_what_got_the_width_and_opens(name, keys, note):
    backbone = {"model__backbone": f"mixer:cell.py:{name}"}
    if keys:
        with pytest.raises(InputError, match=r"model\.width_arguments"):
            built(tiny(**backbone, **QUICK))
    result = fit_tiny(Path("run"), **backbone, **keys, **QUICK)
    assert f"{name} gets the width {note}" in result["notes"]
    mixer = pdabench.load("run").backbone().layers[0].mixer
    if name == "WindowWidth":
        assert mixer.conv.weight.shape == (12, 1, 3)
    else:
        assert mixer.map.weight.shape == (12, 12) and getattr(mixer, "stretch", 2) == 2


def network(backbone, **keys):
    settings = {f"model.{key}": value for key, value in keys.items()}
    return backbone_maker(resolve_model({"model.backbone": backbone} | settings))(5, 12)


def test_each_class_of_a_hybrid_takes_the_names_that_it_has():
    backbone = "mixer:cell.py:TwoWidths+cell.py:Plain+attention"
    layers = network(backbone, width_arguments="input_dim,hidden_dim").layers
    assert [layer.mixer.map.weight.shape for layer in layers[:2]] == [(12, 12)] * 2


def test_bad_width_arguments_are_named():
    with pytest.raises(InputError, match=r"no argument hiden_dim\. Did you mean hidden_dim"):
        network("mixer:cell.py:TwoWidths", width_arguments="input_dim,hiden_dim")
    with pytest.raises(InputError, match="it gets the width"):
        network("mixer:cell.py:Configured", width_arguments="n_embd", arguments={"n_embd": 3})
    with pytest.warns(PdabenchWarning, match="width_arguments is ignored"):
        network("deltanet", width_arguments="dim")


def test_a_run_whose_window_got_the_width_opens_with_its_weights(cli):
    run = shutil.copytree(ROOT / "tests/stored/0.2.0-readers/window_width", Path("run"))
    expected = json.loads((run / "result.json").read_text())["test"]
    tested = cli("test", run, "--json", "--trust_code")
    assert json.loads(tested.out)["test"] == pytest.approx(expected, abs=1e-3)
    backbone = pdabench.load(run, trust_code=True).backbone()
    assert backbone.layers[0].mixer.conv.weight.shape == (6, 1, 6)


@pytest.mark.parametrize("task", ["oracle", "transduce"])
def test_so_does_a_lightning_checkpoint_without_the_key(task):
    keys = {"model.backbone": "mixer:cell.py:WindowWidth", "model.hidden_size": 12, "task": task}
    _, module = built(resolve(keys | {"model.width_arguments": "channels,width"}))
    stated = copy.deepcopy(dict(module.hparams))
    del (stated["config"]["model"] if task == "transduce" else stated)["width_arguments"]
    checkpoint = {"state_dict": module.state_dict(), "hyper_parameters": stated}
    torch.save(checkpoint | {"pytorch-lightning_version": L.__version__}, "old.ckpt")
    loaded = type(module).load_from_checkpoint("old.ckpt", trust_code=True)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict())
