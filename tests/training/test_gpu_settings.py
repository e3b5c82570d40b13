"""What a GPU or a cluster needs, as far as a CPU can show it."""

import os
import subprocess
import sys
from types import SimpleNamespace

import gpu_check
import pytest
import torch
from helpers import ROOT, TINY, built, fit_tiny, tiny, tiny_flags, weights

import pdabench
from pdabench.beyond_rnn.grid.module import AveragePool
from pdabench.errors import InputError, PdabenchWarning
from pdabench.experiments import cost
from pdabench.experiments.executors import local, slurm
from pdabench.models.building import backbone_maker
from pdabench.models.encoder import BackboneEncoder
from pdabench.training.module import OracleModule
from pdabench.training.ranks import Ranks


@pytest.fixture(autouse=True)
def usual_algorithms():
    yield
    torch.use_deterministic_algorithms(False)


def test_gradients_are_clipped_under_bfloat16(tmp_path):
    """Adam's first step is the rate itself, unless the gradient is far below its epsilon."""
    single_step = {"trainer__max_steps": 1, "model__phases": ["lm"], "trainer__precision": "bf16"}
    for name, clip in (("loose", 1), ("tight", 1e-14)):
        fit_tiny(tmp_path / name, trainer__gradient_clip_val=clip, **single_step)
    loose, tight = (weights(tmp_path / name, 0) for name in ("loose", "tight"))
    apart = max((loose[name] - tight[name]).abs().max() for name in loose)
    assert apart == pytest.approx(TINY["model.lr"], rel=0.01)


def on_a_gpu(monkeypatch, **changes):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    ranks = Ranks(tiny(trainer__accelerator="auto", **changes))
    monkeypatch.undo()
    ranks.on_gpu = False

    def work():
        ranks.trainer()
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))  # It has no deterministic form.

    return ranks, work


def test_a_gpu_is_strictly_deterministic_until_an_operation_cannot_be(monkeypatch):
    ranks, work = on_a_gpu(monkeypatch)
    ranks.trainer()
    assert torch.are_deterministic_algorithms_enabled()
    assert not torch.is_deterministic_algorithms_warn_only_enabled()
    with pytest.warns((PdabenchWarning, UserWarning)) as caught:
        ranks.deterministically(work)
    assert "does not repeat or resume bit for bit" in str(caught[0].message)


def test_determinism_that_was_asked_for_is_never_given_up(monkeypatch):
    ranks, work = on_a_gpu(monkeypatch, trainer__deterministic=True)
    with pytest.raises(InputError, match=r"trainer\.deterministic: put_"):
        ranks.deterministically(work)


def test_a_nondeterministic_layer_leaves_the_next_run_its_flags(cases, monkeypatch):
    usual = Ranks.__init__

    def as_on_a_gpu(ranks, *arguments, **options):
        usual(ranks, *arguments, **options)
        ranks._deterministic = True

    monkeypatch.setattr(Ranks, "__init__", as_on_a_gpu)
    layer = {"model__backbone": RULES + "NondeterministicBackward", **ONE_PHASE}
    for seed in (0, 1):
        with pytest.warns((PdabenchWarning, UserWarning)) as caught:
            fit_tiny(f"run{seed}", seed=seed, trainer__max_epochs=1, **layer)
        assert any("bit for bit" in str(warning.message) for warning in caught)
        assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("sides", [(7,), (2, 8), (3, 4, 5)])
def test_deterministic_pooling_equals_torchs(sides):
    images = torch.randn(2, 3, *sides, generator=torch.Generator().manual_seed(0))
    expected = getattr(torch.nn.functional, f"adaptive_avg_pool{len(sides)}d")(images, 3)
    torch.use_deterministic_algorithms(True)
    torch.testing.assert_close(AveragePool()(images), expected)


@pytest.mark.parametrize("name", ["lstm", "gru", "rnn", "cases/numbers/ranks/talks.py:Talks"])
def test_torchs_rnns_stay_in_full_precision_under_autocast(cases, name):
    backbone = backbone_maker(tiny(model__backbone=name).model)(4, 6)
    inputs, lengths = torch.randn(2, 5, 4), torch.tensor([5, 5])
    with torch.autocast("cpu", torch.bfloat16):
        mixed = backbone(inputs, lengths)
    torch.testing.assert_close(mixed, backbone(inputs, lengths))


@pytest.mark.slow
def test_a_trial_that_fails_leaves_the_next_a_fresh_process(cli, tmp_path):
    """After a device assert, every later CUDA call in that process fails."""
    (tmp_path / "poisons.py").write_text(
        "import os, torch\n"
        "class Poisons(torch.nn.Linear):\n"
        "    causal = True\n"
        "    def __init__(self, inputs, hidden, layers, fails):\n"
        "        super().__init__(inputs, hidden)\n"
        "        self.fails = fails\n"
        "    def forward(self, inputs, lengths):\n"
        "        if self.fails and len(inputs) > 4:\n"
        "            os.environ['POISONED'] = '1'\n"
        "        assert 'POISONED' not in os.environ, 'device-side assert triggered'\n"
        "        return super().forward(inputs)\n"
    )
    settings = TINY | {"model.backbone": "poisons.py:Poisons", "model.phases": ["lm"]}
    (tmp_path / "sweep.yaml").write_text(
        f"method: grid\nparameters:\n  settings: {{value: {settings}}}\n"
        "  model.arguments.fails: {values: [true, false]}\n"
    )
    assert "1 of 2 trials failed" in cli("sweep", "sweep.yaml", "--out", "out").out


@pytest.mark.parametrize(
    ("configured", "arrays"), [("", [1000, 1000, 500]), ("MaxArraySize = 2001", [2000, 500])]
)
def test_a_large_sweep_goes_to_slurm_in_arrays_that_it_takes(
    monkeypatch, tmp_path, configured, arrays
):
    for name in ("sbatch", "srun", "scontrol"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{configured}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def run_array(executor, trials):
        for trial in trials:
            trial.status = "done"
        yield len(trials)

    monkeypatch.setattr(slurm, "_run_array", run_array)
    trials = [SimpleNamespace(status="waiting") for _ in range(2500)]
    assert list(slurm.run_on_slurm(trials, None, tmp_path, {})) == arrays


def test_the_gpu_check_passes_on_the_cpu_and_notices_a_fault(capsys, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    flags = ["--accelerator", "cpu", "--backbones", "rnn"]
    assert gpu_check.main(flags) == 0 and "| rnn | ok | ok | ok | ok |" in capsys.readouterr().out
    monkeypatch.setattr("pdabench.training.callbacks.Resuming.on_train_start", lambda *given: None)
    assert gpu_check.main(flags) == 1 and "| ok | FAILS |" in capsys.readouterr().out
    if not torch.cuda.is_available():
        assert gpu_check.main([]) == 0 and "no CUDA GPU" in capsys.readouterr().out


RULES = "mixer:cases/models/gpu_rules.py:"
RECURRENCE = f"mixer:{ROOT}/benchmarks/plain_cells.py:GatedRecurrence"
ONE_PHASE = {"model__phases": ["oracle"], "model__hidden_size": 12}


@pytest.mark.parametrize("name", ["HalfOnly", "LikeDeltaNet", "HalfInEvaluation"])
def test_a_layer_that_needs_half_precision_at_some_length_alone_gets_it(cases, name):
    result = fit_tiny("run", model__backbone=RULES + name, **ONE_PHASE)
    assert "half_precision" in result["note_keys"]
    run = pdabench.load("run")
    run.test({"data.min_length": 70, "data.max_length": 80, "data.test_size": 5})
    block, types = run.backbone().layers[0], {}
    for part in (block.mixer.q, block.feed_forward):
        part.register_forward_hook(lambda part, _, output: types.update({part: output.dtype}))
    block(torch.randn(1, 70, 12), torch.tensor([70]))
    assert list(types.values()) == [torch.bfloat16, torch.float32]


def test_the_precision_follows_the_data_where_examples_are_longer_than_the_key(cases):
    """An example of the length 12 has its blanks too, and the layer takes no 256 steps."""
    task = {"data.language": "chomsky/duplicate-string", "data.max_length": 12}
    sizes = {"data.train_size": 40, "data.val_size": 20, "data.test_size": 20}
    layer = {"model.backbone": RULES + "HalfBeyond", "model.arguments": {"steps": 30, "most": 200}}
    short = {"model.hidden_size": 8, "trainer.max_epochs": 1, "trainer.accelerator": "cpu"}
    run = pdabench.fit(task | sizes | layer | short)
    assert "half_precision" in run.result["note_keys"]
    assert run.test()["test"] == run.result["test"] and run.falsify(count=200)


def test_a_run_in_float32_is_tested_in_half_precision_where_it_must_be(cases):
    result = fit_tiny("run", model__backbone=RULES + "HalfBeyond", **ONE_PHASE)
    run, long = pdabench.load("run"), {"data.min_length": 320, "data.max_length": 320}
    assert "half_precision" not in result["note_keys"] + run.test()["note_keys"]
    assert "half_precision" in run.test(long | {"data.test_size": 2})["note_keys"]
    with pytest.warns(PdabenchWarning, match="on 321 steps, so here it computes in bfloat16"):
        run.falsify(max_length=320, count=2000)


def test_a_layer_in_half_precision_is_probed(cases):
    fit_tiny("run", model__backbone=RULES + "HalfOnly", model__layers=1, **ONE_PHASE)
    assert pdabench.load("run").probe(strings=200)


def test_swaps_keep_off_cudnn_whose_rnns_have_no_backward_pass_in_evaluation(monkeypatch, tmp_path):
    fit_tiny(tmp_path, model__backbone="gru", **ONE_PHASE)
    trace, uses_cudnn = BackboneEncoder.trace, set()

    def watched(encoder, *arguments, **options):
        output, sites = trace(encoder, *arguments, **options)
        if output.requires_grad and not encoder.training:
            uses_cudnn.add(torch.backends.cudnn.enabled)
        return output, sites

    monkeypatch.setattr(BackboneEncoder, "trace", watched)
    pdabench.load(tmp_path).probe(strings=200)
    assert uses_cudnn == {False}


def test_a_layer_that_runs_in_float32_stays_in_it(cases):
    assert built(tiny(model__backbone=RULES + "Base"))[1].checked.hardware.half is None


def test_cublas_is_set_up_for_determinism_before_any_model_is_checked():
    code = "import os, pdabench.models.checks; print(os.environ['CUBLAS_WORKSPACE_CONFIG'])"
    others = {k: v for k, v in os.environ.items() if k != "CUBLAS_WORKSPACE_CONFIG"}
    assert subprocess.check_output([sys.executable, "-c", code], env=others) == b":4096:8\n"


def test_each_task_of_srun_checks_on_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for name, value in {"NTASKS": "2", "LOCALID": "1", "NTASKS_PER_NODE": "2"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    ranks = Ranks(tiny(trainer__accelerator="auto", trainer__devices=2))
    assert ranks.local_device == torch.device("cuda", 1)


@pytest.mark.parametrize(
    ("changes", "gigabytes", "jobs"),
    [
        ({}, 80, 16),
        ({}, 16, 4),
        ({"model__parameters": 10**8}, 80, 1),
        ({"trainer__accelerator": "cpu"}, 80, 1),
    ],
)
def test_small_models_share_a_gpu(monkeypatch, changes, gigabytes, jobs):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(local, "_allowed_cores", lambda: 64)
    monkeypatch.setattr(
        "pdabench.models.budget.available_memory",
        lambda on_gpu: (1e9 * (gigabytes if on_gpu else 512), ""),
    )
    config = tiny(**{"trainer__accelerator": "auto", "model__parameters": 30_000} | changes)
    assert local.default_jobs([config]) == jobs


@pytest.mark.parametrize(("mode", "jobs"), [("Default", 32), ("Exclusive_Process", 2)])
def test_a_gpu_in_exclusive_mode_gets_one_job(monkeypatch, tmp_path, mode, jobs):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {mode}\necho {mode}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(local, "_allowed_cores", lambda: 64)
    monkeypatch.setattr("pdabench.models.budget.available_memory", lambda on_gpu: (512e9, ""))
    assert local.default_jobs([tiny(trainer__accelerator="auto", model__parameters=30_000)]) == jobs


def test_a_dry_run_times_the_device_that_trains(monkeypatch):
    devices = []
    monkeypatch.setattr(cost, "trains_on_gpu", lambda accelerator: True)
    monkeypatch.setattr(OracleModule, "to", lambda module, device: devices.append(device) or module)
    assert cost.seconds_of([tiny(**ONE_PHASE)])[0] > 0 and devices == [torch.device("cuda")]


@pytest.mark.slow
def test_a_run_trains_without_the_module_resource_as_on_windows(tmp_path):
    code = (
        "import sys, lightning, psutil; sys.modules['resource'] = None; del psutil.RLIMIT_AS;"
        "from pdabench.cli.main import main; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", code, "fit", *tiny_flags(run_dir="run", **ONE_PHASE)]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "run/result.json").exists()


def test_a_package_that_pip_put_into_any_folder_is_installed(monkeypatch, tmp_path):
    from pdabench.user_code.namespace import find_local

    for name in ("theirs", "mine", "theirs-1.0.dist-info"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    (tmp_path / "theirs-1.0.dist-info" / "RECORD").write_text("theirs/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_local("mine") and not find_local("theirs")
