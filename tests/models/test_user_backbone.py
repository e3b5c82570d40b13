import json
import shutil
import subprocess
import sys

import own_backbones as examples
import pytest
import torch
from helpers import ROOT, TINY, built, fit_tiny, tiny, tiny_flags, weights

import pdabench
from pdabench.errors import InputError
from pdabench.testing import check_backbone

FILE = ROOT / "tests" / "own_backbones.py"
QUICK = {"model__phases": ["lm"], "trainer__max_epochs": 1}


@pytest.mark.parametrize(
    ("backbone", "cause"),
    [
        (examples.InAList, "`more` that are not registered"),
        (examples.MadeInForward, "weights that are not registered"),
        (examples.Unused, "no gradient: spare.weight, spare.bias"),
        (examples.Detached, "no gradient: linear.weight"),
        (examples.Peeks, "depend on later symbols$"),
        (examples.PeeksBehindAGate, "depend on later symbols"),
        (examples.KnowsTheLength, "how many later symbols"),
        (examples.BatchNormed, "later symbols in training mode"),
        (examples.ReadsPadding, "padding beyond"),
        (examples.CountsPadding, "amount of padding"),
        (examples.MixesStrings, "other strings"),
        (examples.TimeFirst, r"wrong shape: \(11, 4, 16\)"),
        (examples.Crashes, r"own_backbones.py:\d+ with RuntimeError"),
        (examples.Undeclared, "attribute `causal`"),
    ],
)
def test_each_fault_is_named(backbone, cause):
    with pytest.raises(InputError, match=cause):
        check_backbone(backbone)


@pytest.mark.parametrize(
    "backbone", [examples.Stepper, examples.Stock, examples.Plain, examples.ReturnsAPair]
)
def test_a_sound_model_passes_and_the_random_numbers_stay(backbone):
    before = torch.get_rng_state()
    check_backbone(backbone)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([f"{FILE}:Peeks"], "later symbols"),
        ([f"{FILE}:Steper"], "Did you mean Stepper?"),
        (["nowhere.py:Net"], "no such file"),
        (["no.such.module:Net"], "no module named no.such.module"),
        (["os:system"], "not a subclass of torch.nn.Module"),
        (["a b:c"], "neither file.py:Class"),
        ([f"{FILE}:Stock"], "Stock(8, 19, 1, …) failed at"),
        ([f"{FILE}:Stepper", "--model.arguments.scal", 2], "Did you mean scale?"),
        (["transformer_decoder", "--model.arguments.positions", "x"], "must be 'sinusoidal'"),
        (["lstm", "--model.parameters", 5], "the nearest to 5 is"),
        (["lstm", "--model.hidden_size", 2], "at least 4"),
    ],
)
def test_fit_refuses_before_it_writes(cli, tmp_path, flags, cause):
    done = cli("fit", *tiny_flags(), "--model.backbone", *flags)
    assert done.status == 2 and cause in done.err and not (tmp_path / "runs").exists()


def test_later_arguments_win_singly(cli):
    first = json.dumps({"model": {"arguments": {"a": 1, "b": 2, "c": 3}}})
    flags = ["--model.arguments.b", "x", "--model.arguments.c=null", "--model.arguments", "{a: 4}"]
    done = cli("fit", "--config", first, *flags, "--print_config")
    assert "arguments:\n    a: 4\n    b: x\n  width_arguments" in done.out


@pytest.mark.parametrize("decomposition", ["forced", "latent"])
@pytest.mark.parametrize("backbone", ["lstm", "transformer_decoder", f"{FILE}:Stock"])
def test_a_budget_is_met_by_the_nearest_width(backbone, decomposition):
    settings = {"model__backbone": backbone, "model__decomposition": decomposition}

    def count(**size):
        _, module = built(tiny(**settings, **size))
        return module.width, sum(p.numel() for p in module.parameters())

    width, parameters = count(model__parameters=40_000)
    gap = 4 if "Stock" in backbone else 1
    for other in (width - gap, width + gap):
        assert abs(count(model__hidden_size=other)[1] - 40_000) >= abs(parameters - 40_000)
    assert parameters == pytest.approx(40_000, rel=0.1)


def test_what_a_class_froze_stays_frozen(tmp_path):
    settings = {"model__backbone": f"{FILE}:Stock", "model__hidden_size": 16, **QUICK}
    fit_tiny(tmp_path / "a", **settings)
    fit_tiny(tmp_path / "b", **settings, model__lr=0.1)
    a, b = weights(tmp_path / "a", 0), weights(tmp_path / "b", 0)
    same = {name.split(".")[2] for name in a if "backbone" in name and a[name].equal(b[name])}
    assert same == {"fixed"}


def test_only_a_run_made_here_imports_its_class(cli, tmp_path, monkeypatch):
    witness = tmp_path / "imported"
    (tmp_path / "net.py").write_text(FILE.read_text())
    flags = [*tiny_flags(**QUICK), "--model.backbone", "net.py:Stepper", "--run_dir", "run"]
    assert cli("fit", *flags).status == 0
    result = json.loads((tmp_path / "run/result.json").read_text())

    (tmp_path / "net.py").write_text(FILE.read_text() + "EDITED = True\n")
    assert "holds another run: net.py has changed" in cli("fit", *flags).err
    (tmp_path / "net.py").unlink()
    shutil.move("run", "moved")
    assert json.loads(cli("test", "moved", "--json").out)["test"] == result["test"]

    shutil.copytree("moved", "edited")
    with open("edited/backbone/net.py", "a") as file:
        file.write(f"open({str(witness)!r}, 'w').close()\n")
    for command in ("test", "probe"):
        done = cli(command, "edited")
        assert done.status == 2 and "--trust_code" in done.err
    with pytest.raises(InputError, match="trust_code=True"):
        pdabench.load("edited").backbone()
    assert cli("report", "edited", "--out", "page.html").status == 0 and not witness.exists()
    done = cli("test", "edited", "--trust_code")
    assert done.status == 0 and witness.exists()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-machine"))
    assert "--trust_code" in cli("test", "moved").err


def test_the_python_api_agrees_with_the_commands(cli, tmp_path):
    settings = {
        "model": {"backbone": examples.Stepper, "arguments": {"scale": 2}, "phases": ["lm"]}
    }
    run = pdabench.fit("configs/dyck_lstm.yaml", TINY, settings, {"run_dir": tmp_path / "run"})
    assert run.config["model"]["backbone"] == "own_backbones:Stepper"
    loaded = pdabench.load("run")
    assert loaded.test()["test"] == run.result["test"] and loaded.backbone().scale == 2
    longer = loaded.test({"data": {"max_length": 20}})
    assert longer == json.loads(cli("test", "run", "--data.max_length", 20, "--json").out)
    hidden = run.hidden("(0 (1 )1")
    assert hidden.shape == (4, 19)
    torch.testing.assert_close(hidden[:2], run.hidden(["(0"]))


def test_a_class_redefined_in_a_notebook_is_another_run():
    script = """
from pdabench.config.user_class import UserClass
from pdabench.user_code.code import code_of
seen = []
for factor in ("2", "2", "3"):
    exec(f"def helper(x): return {factor} * x\\nclass Net:\\n  def forward(s, x): return helper(x)")
    seen.append(code_of(UserClass("__main__", "Net")).identity)
assert seen[0] == seen[1] != seen[2]
import sys; assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
