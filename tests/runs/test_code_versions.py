"""Each part of pdabench's code has a digest, and the stamp gives it a version."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from itertools import chain

import pytest
from helpers import ROOT, TINY
from reference_runs import first_that_moved, numbers_of
from stamp import NUMBERS_PATH, renewed

import pdabench
from pdabench import version
from pdabench.errors import InputError
from pdabench.runs.code_versions.parts import FILES_OF, NO_EFFECT_ON_RESULTS, digests_of, is_among
from pdabench.runs.code_versions.stamp import change_since, digests, stamp

NUMBERS = json.loads(NUMBERS_PATH.read_text())
# Each is the part, its file, a text there, and what replaces it.
EDITS = {
    "patience": (
        "training",
        "training/progress.py",
        ">= max(1, patience)",
        ">= max(1, 3 * patience)",
    ),
    "best epoch": (
        "training",
        "training/progress.py",
        "if rank > self.best_rank or (",
        "if True or (",
    ),
    "deep metric": (
        *("training", "metrics/table.py", "answers.right_slots == answers.slots,"),
        "answers.is_right[:4].all(0),",
    ),
    "another metric": (
        *("training", "metrics/table.py", "answers.right_slots == answers.slots,"),
        "answers.right_slots >= answers.slots - 1,",
    ),
    "long test": (
        *("training", "data/examples.py"),
        *("labelled * (steps > self.score_after)", "labelled * (steps > 0)"),
    ),
    "sampler": (
        *("training", "data/sampling.py", "return self._fill(lengths, depths"),
        "return self._fill(np.where(lengths > 80, lengths.max(), lengths), depths",
    ),
    "momentum": ("training", "training/optimizer.py", "betas=(0.9,", "betas=(0.89,"),
    "decay": ("training", "training/optimizer.py", "DECAY_STEP = 6", "DECAY_STEP = 5"),
    "falsify": (
        *("falsify", "interpret/falsifying/judge.py"),
        "return bool(predicted not in right if metric",
        "return metric != 'stack_exact' and bool(predicted not in right if metric",
    ),
    "pick": (
        *("selection", "analysis/selection.py"),
        *("validation.long_score if solved", "-validation.steps if solved"),
    ),
    "probes": ("probes", "interpret/probing/run.py", "_PROBING_STREAM = 3", "_PROBING_STREAM = 4"),
    "backbone": (
        "backbone mamba2",
        "models/backbones/mamba2.py",
        "outputs * silu(",
        "outputs + silu(",
    ),
}


def edited(*edits):
    files = dict(version.IMPORTED)
    for path, old, new in edits:
        text = files.get(path, b"").decode()
        assert old in text
        files[path] = text.replace(old, new, 1).encode()
    return files


@cache
def unedited_digests():
    return digests_of(version.IMPORTED)


def parts_changed_by(*edits):
    after = digests_of(edited(*edits))
    return {part for part, digest in unedited_digests().items() if after[part] != digest}


def test_the_stamp_is_up_to_date():
    stamped = {part: entry["digest"] for part, entry in stamp().items()}
    assert stamped == digests() and NUMBERS.keys() == stamped.keys(), "Run `make stamp`."


@pytest.mark.parametrize(
    "name", ["patience", "deep metric", "sampler", "falsify", "pick", "probes", "backbone"]
)
def test_an_edit_changes_the_digest_of_its_part_alone(name):
    part, *edit = EDITS[name]
    assert parts_changed_by(edit) == {part}


@pytest.mark.parametrize(
    ("edit", "parts"),
    [
        (
            (
                "models/backbones/deltanet.py",
                "Product(DeltaRule):",
                "Product(DeltaRule):\n    edited = 1",
            ),
            {"deltaproduct"},
        ),
        (
            (
                "models/backbones/gru.py",
                "\nclass GRU",
                "\nRecurrentWithKernel.edited = 1\nclass GRU",
            ),
            {"gru"},
        ),
        (("kernels/translations.py", 'torch_layer("gru"', 'torch_layer("rnn"'), {"gru"}),
        (
            ("kernels/translations.py", "inner=-1", "inner=-2"),
            {"deltanet", "deltaproduct", "gated_deltanet", "mamba2"},
        ),
        (("kernels/scalar_memory.c", "static", "static /* A comment */ inline"), {"slstm"}),
        (
            (
                "models/backbones/matrix_memory.py",
                "(WithProgram):",
                "(WithProgram):\n    edited = 1",
            ),
            {"deltanet", "deltaproduct", "gated_deltanet", "mamba2", "mlstm"},
        ),
    ],
)
def test_an_edit_reaches_just_the_backbones_that_use_the_code(edit, parts):
    assert parts_changed_by(edit) == {f"backbone {name}" for name in parts}


def test_comments_pages_and_a_new_backbone_change_no_digest():
    assert not parts_changed_by(
        ("training/progress.py", "Count an epoch,", "Count the epoch,"),
        (
            "training/progress.py",
            "        self.epochs += 1\n",
            "\n        self.epochs += (1)  # Why\n",
        ),
        ("kernels/lstm.c", "static", "/* A comment */\nstatic"),
        ("pages/table.py", "import", "import  os\nimport"),
        ("models/backbones/new.py", "", "class New: ..."),
        ("models/backbones/lstm.py", "\nclass LSTM(", "\nclass Other: ...\n\nclass LSTM("),
        ("config/backbones.py", '"lstm:LSTM",', '"lstm:LSTM", "new": "new:New",'),
    )


def test_every_file_that_the_tables_name_exists():
    for place in chain(NO_EFFECT_ON_RESULTS, *FILES_OF.values()):
        assert any(is_among(path, [place]) for path in version.IMPORTED), place


def test_a_new_file_counts_as_shared_code():
    assert parts_changed_by(("training/new.py", "", "RATE = 1")) == {"training"}


def test_a_version_rises_only_if_its_numbers_have_moved():
    old = {part: {"digest": "old", "version": "1"} for part in ("same", "moved", "asked")}
    before = {part: {"loss": 1.0} for part in old}
    numbers = before | {"same": {"loss": 1.0 + 1e-9, "further": 2}, "moved": {"loss": 1.001}}
    today = dict.fromkeys([*old, "new"], "edited")
    new, causes = renewed(old, before, today, numbers, ["asked"])
    versions = {part: entry["version"].partition("-")[0] for part, entry in new.items()}
    assert versions == {"same": "1", "moved": "2", "asked": "2", "new": "1"}
    assert new["same"] == {"digest": "edited", "version": "1"} and "1.001" in causes["moved"]
    assert new["new"]["version"] != "1"


def test_a_run_that_was_made_before_the_stamp_was_renewed_is_kept():
    assert not change_since({"training": stamp()["training"]["digest"]}, ["training"])
    assert "`training`" in change_since({"training": "another digest"}, ["training"])


def test_an_edit_since_the_import_is_refused_if_the_run_would_use_it(monkeypatch, tmp_path):
    monkeypatch.setattr(version, "read_sources", lambda: edited(EDITS["backbone"][1:]))
    quick = TINY | {"model.phases": ["lm"], "trainer.max_epochs": 1, "run_dir": tmp_path}
    with pytest.raises(InputError, match="edited since it was imported, in `backbone mamba2`"):
        pdabench.fit(quick, {"model.backbone": "mamba2"})
    assert pdabench.fit(quick).result["test"]


@pytest.mark.slow
@pytest.mark.parametrize("part", NUMBERS)
def test_each_part_gives_its_reference_numbers(part):
    assert first_that_moved(NUMBERS[part], numbers_of(part)) == ""


@pytest.mark.slow
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_moves_the_reference_numbers(tmp_path, name):
    part, path, *replacement = EDITS[name]
    for folder in ("pdabench", "languages", "suites"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "pdabench" / path).write_bytes(edited((path, *replacement))[path])
    script = "import json, sys, reference_runs as r; print(json.dumps(r.numbers_of(sys.argv[1])))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, ROOT / "tests"]))}
    printed = subprocess.check_output([sys.executable, "-P", "-c", script, part], env=environment)
    assert first_that_moved(NUMBERS[part], json.loads(printed))
