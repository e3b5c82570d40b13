import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, tiny, tiny_flags

from pdabench.cli import tables
from pdabench.cli.main import COMMANDS
from pdabench.config.identity import identity_of
from pdabench.config.keys import FIELDS
from pdabench.pages.table import Table


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--model.learning_rate 1", ["model.learning_rate", "unknown key"]),
        ("--data.lenguage dyck", ["Did you mean data.language"]),
        ("--lr 1", ["Did you mean model.lr"]),
        ('--config {"model":{"layer":2}}', ["model.layer", "Did you mean model.layers"]),
        ("--trainer.callbacks x", ["trainer.callbacks"]),
        ("--model.backbone lsmt", ["model.backbone", "Did you mean lstm"]),
        ("--model.phases [oracel]", ["model.phases", "Did you mean oracle"]),
        ("--model.phases []", ["model.phases", "empty"]),
        ("--data.k 0", ["data.k", "at least 1"]),
        ("--data.k true", ["data.k", "number"]),
        ("--data.m -2", ["data.m", "at least 1"]),
        ("--model.lr fast", ["model.lr", "must be a number", "fast"]),
        ("--model.lr nan", ["model.lr", "finite"]),
        ("--model.alpha 0", ["model.alpha", "above 0"]),
        ("--data.min_length 7 --data.max_length 7", ["data.min_length", "no strings", "is 8"]),
        ("--data.min_length 50", ["data.min_length", "data.max_length"]),
        ("--model.alpha 100000", ["model.alpha", "too large for memory"]),
        ("--data.k 200 --data.m 500 --model.decomposition latent", ["too large for memory"]),
        ("--data.train_size 100000000 --data.max_length 300", ["data.train_size", "memory"]),
        (
            "--data.k 200 --data.m 100 --data.batch_size 1 --model.alpha 0.01",
            ["too large to sample"],
        ),
        ("--config configs/dyck_lstn.yaml", ["no such file", "configs/dyck_lstm.yaml"]),
        ("--data.path nowhere", ["data.path", "no such file"]),
        ("--trainer.devices 0", ["trainer.devices"]),
        ("--seed", ["--seed", "expected one argument"]),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(cli, tmp_path, flags, words):
    done = cli("fit", *flags.split())
    assert done.status == 2 and len(done.err) < 400 and not done.out
    assert all(word in done.err for word in words), done.err
    assert not list(tmp_path.iterdir())


def test_later_values_win_and_yaml_numbers_are_numbers(cli, tmp_path):
    (tmp_path / "a.yaml").write_text("seed: 1\nrun_dir: 007\nmodel:\n\tlr: 1e-4\n\tlayers: 3\n")
    agent = '{"model.alpha": 2.0, "data.batch_size": 64.0, "model.patience": null}'
    flags = ["--seed", 9, "--config", "a.yaml", "--model.layers=2", "--config", agent]
    config = yaml.safe_load(cli("fit", *flags, "--print_config").out)
    assert (config["seed"], config["run_dir"], config["data"]["batch_size"]) == (1, "007", 64)
    assert [config["model"][k] for k in ("lr", "layers", "alpha", "patience")] == [1e-4, 2, 2, None]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("seed: 1\nseed: 2", "bad.yaml:2: the key seed is repeated"),
        ("model: [", "not valid YAML"),
        ("- 1", "mapping"),
        ("a: " + "[" * 50, "nested deeper"),
        (
            "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
            "aliases",
        ),
    ],
    ids=["repeated key", "syntax", "list", "nesting", "aliases"],
)
def test_a_malformed_config_is_refused(cli, tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    done = cli("fit", "--config", "bad.yaml")
    assert done.status == 2 and cause in done.err


def test_ignored_keys_and_unreachable_depths_get_warnings(cli):
    ignored = cli("fit", "--data.language", "parity", "--data.k", 4, "--print_config")
    assert "data.k is ignored" in ignored.err and yaml.safe_load(ignored.out)["data"]["k"] is None
    for _ in ("sampled", "cached"):
        assert "deeper than 7" in cli("generate", *tiny_flags(data__m=9), "--out", "data").err


def test_identity_leaves_out_defaults_devices_and_logging():
    plain = identity_of(tiny(), {})
    same = tiny(run_dir="x", wandb__mode="offline", trainer__devices=2, model__alpha=1.0)
    assert identity_of(same, {}) == plain and "model.layers" not in plain
    assert identity_of(tiny(trainer__gradient_clip_val=1), {}) != plain


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda p: p.stem)
def test_every_shipped_config_resolves_from_any_folder(cli, path):
    text = ["--data.path", __file__] if path.stem.startswith("text") else []
    done = cli("fit", "--config", f"configs/{path.name}", *text, "--print_config")
    config = yaml.safe_load(done.out)
    assert not done.err
    subject = config.get("algorithmic", {}).get("problem", config["data"].get("language"))
    model = Path(config["model"].get("pretrained") or config["model"].get("backbone", "")).name
    assert path.stem.startswith((f"{Path(subject or '').name}_{model}", config["task"]))


def test_annotate_gives_the_documented_object(cli):
    done = cli(
        "annotate", "--data.language", "dyck", "--data.k", 2, "--json", stdin="(0 )0\n\n(0 )1 )0\n"
    )
    first, empty, rejected = map(json.loads, done.out.splitlines())
    assert first == {
        "tokens": ["(0", ")0"],
        "accepted": True,
        "states": ["q0", "q0", "q0"],
        "stacks": [[], ["(0"], []],
        "next": [["(0", "(1"], ["(0", "(1", ")0"], ["(0", "(1"]],
        "can_end": [True, False, True],
    }
    assert empty["tokens"] == [] and empty["accepted"]
    assert not rejected["accepted"] and rejected["stacks"] == [[], ["(0"]]


def test_annotate_prints_a_table_and_names_an_unknown_symbol(cli):
    done = cli(
        "annotate", "--data.language", "scan", stdin="IN: walk twice OUT: I_WALK I_WALK\njumpp\n"
    )
    assert "walk <reduce> <reduce> twice <reduce>: accepted" in done.out
    assert done.status == 2 and "standard input:2" in done.err and "Did you mean jump" in done.err


def test_generate_writes_splits_that_read_back_and_overwrites_no_others(cli, tmp_path):
    assert cli("generate", *tiny_flags(), "--out", "data").status == 0
    lines = (tmp_path / "data/test.jsonl").read_text().splitlines()
    records = list(map(json.loads, lines))
    assert [record["accepted"] for record in records] == [True, False] * 101
    assert all("corruption" in record for record in records[1::2])
    shape = ["--data.k", 2, "--data.m", 3]
    assert cli("generate", *shape, "--data.path", "data", "--out", "copy").status == 0
    assert sorted((tmp_path / "copy/test.jsonl").read_text().splitlines()) == sorted(lines)
    refused = cli("generate", *tiny_flags(), "--seed", 1, "--out", "data")
    assert refused.status == 2 and "--overwrite" in refused.err


@pytest.mark.parametrize(
    "arguments", [["--help"], ["fit", "--help"], ["annotate", "--data.language", "anbn"]]
)
def test_light_commands_do_not_import_torch(arguments):
    program = "import sys, pdabench.cli.main as m; "
    program += f"assert not m.main({arguments}) and 'torch' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", program], input="a b\n", capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout, done.stderr


@pytest.mark.slow
def test_the_wheel_runs_the_main_job_from_any_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    arguments = ["fit", "--config", "configs/dyck_lstm.yaml", *tiny_flags()]
    program = (
        "import sys; sys.path.insert(0, 'site'); import pdabench.cli.main as m; "
        f"assert 'site/pdabench' in m.__file__; sys.exit(m.main({arguments}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("runs/dyck-k2-m3-lstm-forced-s0-*/result.json"))) == 1


def test_a_table_in_a_log_keeps_its_names_whole(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    flags = ("--suite", "stack", "--languages", "dyck", "--backbones", "lstm", "--out", "out")
    rows = [line.split() for line in cli("compare", *flags).out.splitlines()]
    assert any(row[:1] == ["transformer"] and "8/8" in row for row in rows)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_help_is_short_and_begins_with_an_example(cli, command):
    lines = cli(command, "--help").out.splitlines()
    assert lines[0].startswith("example: ") and f"pdabench {command}" in lines[0]
    assert len(lines) < 50 and max(map(len, lines[3:])) <= 100


def test_the_keys_that_a_help_leaves_out_can_be_listed(cli):
    assert "pdabench keys" in cli("compare", "--help").out
    assert re.findall(r"(?m)^--(\S+)", cli("keys").out) == list(FIELDS)
    assert "Did you mean model.lr?" in cli("keys", "model.rl").err


def test_a_table_wider_than_the_terminal_comes_in_parts_with_nothing_folded(monkeypatch, capsys):
    monkeypatch.setattr(tables, "_WIDTH_OF_A_LOG", 80)
    languages = [f"language_{number}" for number in range(8)]
    rows = [["mixer:cell.py:GatedMean", *(f"0.{number}00 (3/5)" for number in range(8))]]
    tables.print_table(Table("scores", ["backbone", *languages], rows))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    wrapped = [line.removeprefix(rows[0][0]) for line in lines if line.startswith(rows[0][0])]
    assert len(wrapped) == 2 and "".join(wrapped).split() == " ".join(rows[0][1:]).split()
    assert [word for line in lines for word in line.split() if word in languages] == languages


def test_a_narrow_terminal_splits_no_pair_of_columns_and_no_word(monkeypatch, capsys):
    monkeypatch.setattr(tables, "_WIDTH_OF_A_LOG", 30)
    columns = ["model", "dyck\nsolved", "dyck\nscore", "anbn\nsolved", "anbn\nscore"]
    tables.print_table(Table("", columns, [["lstm", "1/8", "0.100", "2/8", "0.200"]]))
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "lstm" in line]
    assert rows == [["lstm", "1/8", "0.100"], ["lstm", "2/8", "0.200"]]

    row = ["transformer_decoder", "gru, lstm, rnn, mamba2"]
    tables.print_table(Table("", ["model", "behind"], [row], 2))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 30 and " ".join(lines[2:]).split() == " ".join(row).split()


def test_a_flag_that_holds_its_value_leaves_the_next_word_alone(cli):
    flags = ["--model.backbone=deltanet", "--model.arguments.convolution=1", "seed=2"]
    assert yaml.safe_load(cli("fit", *flags, "--print_config").out)["seed"] == 2


def test_a_tilde_after_an_equals_sign_is_the_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert cli("fit", *tiny_flags(trainer__max_epochs=1), "--run_dir=~/run").status == 0
    assert cli("report", "~/run", "--out=~/report.html", "--export=~/figures").status == 0
    assert (tmp_path / "home/report.html").exists() and (tmp_path / "home/figures").is_dir()
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize(
    ("first", "paused"), [("with heavy_imports():", True), ("if True:", False)]
)
def test_the_collector_pauses_for_lightning_unless_the_user_imported_torch(first, paused):
    script = f"""
import gc, sys
from pdabench.util.process import heavy_imports
{first}
    sys.modules["torch"] = sys
with heavy_imports():
    assert gc.isenabled() != {paused}
    sys.modules["lightning"] = sys
with heavy_imports():
    assert gc.isenabled()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
