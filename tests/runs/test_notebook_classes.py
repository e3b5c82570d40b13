"""A class in a script or a notebook is another model after any edit that could change it."""

import linecache
import sys
import uuid
from types import ModuleType

import pytest
from helpers import TINY

import pdabench
from pdabench.user_code.notebook import description_of

CELL = """
import dataclasses, functools, types
import numpy as np
import torch
from torch import nn

leak, CONFIG, table = {variable}, dict(leak=[{dictionary}], seed={unused}), np.array([{array}])
options, names = types.SimpleNamespace(leak={namespace}, seed={unused}), {{"a", "b"}}
unused, map, outputs = {unused}, {unused}, []

class Settings: pass
settings = Settings(); settings.leak = {instance}

@dataclasses.dataclass
class Sizes:
    leak: float = {dataclass}

def scaled_by(factor):
    return lambda x: x * factor

scale, bound = scaled_by({closure}), functools.partial(torch.mul, other={partial})

@functools.cache
def cached():
    return {cached}

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x * {static_method}
    @staticmethod
    def backward(ctx, g): return g * {backward}

class Base(nn.Module):
    factor = {base_class}

class Leaky(Base):
    "A docstring {comment}"
    def __init__(self, d_model, *, keep={keyword_default}):
        super().__init__()
        self.map, self.keep = nn.Linear(d_model, d_model), keep
    @property
    def gain(self): return {property}
    @torch.autocast("cpu", enabled=False)
    def squash(self, x): return torch.tanh(x * {decorated})
    def forward(self, x):  # A comment {comment}
        "A docstring {comment}"
        rate = leak * CONFIG["leak"][0] * settings.leak * self.keep * self.gain * {forward}
        rate *= options.leak * float(table[0]) * Sizes().leak * self.factor * cached() / len(names)
        outputs.append(len(x))
        return self.squash(bound(scale(Scale.apply(rate {operator} self.map(x).cumsum(1)))))
"""
EDITS = [
    *("variable", "dictionary", "array", "namespace", "instance", "dataclass", "closure"),
    *("partial", "cached", "static_method", "backward", "base_class", "keyword_default"),
    *("property", "decorated", "forward"),
]
USUAL = dict.fromkeys([*EDITS, "unused", "comment"], 1.0) | {"operator": "*"}


@pytest.fixture(params=["with its source", "under exec"])
def run_cell(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))

    def run(**edits):
        text, name = CELL.format(**USUAL | edits), f"<cell {uuid.uuid4()}>"
        if request.param == "with its source":
            # As IPython keeps a cell.
            linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        exec(compile(text, name, "exec"), vars(main))
        return main.Leaky

    return run


@pytest.mark.parametrize("edit", EDITS)
def test_each_kind_of_edit_changes_the_description(run_cell, edit):
    run_cell()
    before = description_of("Leaky")
    run_cell(unused=2, comment=2)
    assert description_of("Leaky") == before
    run_cell(**{edit: 0.5})
    assert description_of("Leaky").text != before.text


@pytest.mark.parametrize("edit", [{"operator": "+"}, {"variable": 0.5}], ids=str)
def test_a_run_is_reused_until_an_edit(run_cell, edit):
    def fit(mixer_class):
        small = {"model.phases": ["oracle"], "trainer.max_epochs": 1, "model.hidden_size": 12}
        return pdabench.fit(TINY, small, {"model.backbone": pdabench.mixer(mixer_class)})

    first = fit(mixer_class := run_cell())
    assert fit(mixer_class).path == fit(run_cell(comment=2)).path == first.path
    edited = fit(run_cell(**edit))
    assert edited.path != first.path and edited.result["test"] != first.result["test"]
