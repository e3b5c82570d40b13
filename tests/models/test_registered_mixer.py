"""A layer that works as `mixer:file.py:Class` is built in by its file and one line."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

# It names the width otherwise, takes no lengths, runs at only some widths, returns a tuple with an
# auxiliary loss, marks a parameter, and has arguments that the block and attention have too.
LAYER = """
from torch import nn

class GatedMean(nn.Module):
    def __init__(self, expansion=1, d_model=64, heads=4, layer_idx=None):
        super().__init__()
        self.gate = nn.Linear(d_model, d_model)
        self.heads, self.scale = heads, expansion + layer_idx
        self.gate.bias._no_weight_decay = True

    def forward(self, x):
        gates = self.gate(x).unflatten(-1, (self.heads, -1)).softmax(-1).flatten(2)
        return self.scale * (gates * x).cumsum(1), self.gate.weight.square().mean()
"""
SCRIPT = """
import torch
from helpers import fit_tiny, weights

settings = dict(
    model__phases=["oracle"], model__layers=2, model__parameters=10_000, trainer__max_epochs=1,
    model__arguments={"heads": 5, "expansion": 3}, model__width_arguments=["d_model"],
)
for number, (users, built_in) in enumerate([
    ("mixer:cell.py:GatedMean", "gated_mean"),
    ("mixer:cell.py:GatedMean+attention", "mixer:gated_mean+attention"),
]):
    before = fit_tiny(f"user{number}", model__backbone=users, **settings)
    after = fit_tiny(f"built_in{number}", model__backbone=built_in, **settings)
    assert before["test"] == after["test"] and "auxiliary_loss" in after["note_keys"]
    torch.testing.assert_close(
        weights(f"user{number}", 0), weights(f"built_in{number}", 0), rtol=0, atol=0
    )
"""


@pytest.mark.slow
def test_a_registered_layer_trains_to_the_same_weights_alone_and_in_a_hybrid(tmp_path):
    fork = tmp_path / "fork"
    for folder in ("pdabench", "languages", "suites"):
        shutil.copytree(ROOT / folder, fork / folder)
    (tmp_path / "cell.py").write_text(LAYER)
    (fork / "pdabench/models/backbones/gated_mean.py").write_text(LAYER)
    registry, start = fork / "pdabench/config/backbones.py", "\nMIXERS = {\n"
    line = '    "gated_mean": "gated_mean:GatedMean",\n'
    registry.write_text(registry.read_text().replace(start, start + line))

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [fork, ROOT / "tests"]))}
    subprocess.run([sys.executable, "-P", "-c", SCRIPT], env=environment, cwd=tmp_path, check=True)
