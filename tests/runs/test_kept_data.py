"""A run keeps what it needs to be scored again."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import CORPORA, SMALL, TINY, small_settings

import pdabench
from pdabench.config.resolve import resolve
from pdabench.data.base_datamodule import data_module_of
from pdabench.errors import InputError
from pdabench.runs import run_data
from pdabench.runs.config_files import read_settings

pytestmark = pytest.mark.usefixtures("cases")

ONE_EPOCH = {"trainer.max_epochs": 1}
ON_FILES = {
    **{task: small_settings(task, data__path=f"cases/corpora/{task}") for task in CORPORA},
    "labelled": {"data.language": "labelled", "data.path": "cases/readers/labelled/clean.tsv"},
    "strings": {"data.path": "cases/numbers/pool/strings.txt", "model.phases": "lm"},
    "pairs": small_settings("transduce", False, data__path="cases/readers/pairs/clean.tsv"),
    "trees": small_settings("parse", False, data__path="cases/numbers/parse/odd.mrg"),
    "images": small_settings("grid", False, data__path="cases/numbers/grid/plain.npz"),
    "text": small_settings(
        "algorithmic", False, data__path="cases/files/text.txt", algorithmic__problem="text"
    ),
}


def assert_scores_again(run):
    again = run.test()
    for key in ("test", "baseline", "data", "notes", "breakdown"):
        assert again[key] == run.result[key]


@pytest.mark.parametrize("case", ON_FILES)
def test_a_run_is_scored_after_its_files_are_gone(case):
    run = pdabench.fit(ON_FILES[case], ONE_EPOCH, {"parse.samples": 2} if case == "trees" else {})
    shutil.rmtree("cases")
    assert_scores_again(run)


@pytest.mark.parametrize("task", ["oracle", *SMALL])
def test_generated_examples_are_not_drawn_again(monkeypatch, task):
    run = pdabench.fit(TINY if task == "oracle" else small_settings(task), ONE_EPOCH)
    monkeypatch.setenv("PDABENCH_CACHE", "empty")
    for drawing in ("data.builder.SplitBuilder.build", "beyond_rnn.items.splitting.rng_of"):
        monkeypatch.setattr(f"pdabench.{drawing}", None)
    monkeypatch.setattr("pdabench.data.builder.SplitBuilder.unfiltered", None)
    assert_scores_again(run)


def test_another_file_is_told_from_the_training_strings_without_their_file():
    run = pdabench.fit(ON_FILES["strings"], ONE_EPOCH)
    shutil.move("cases/numbers/pool/strings.txt", "all.txt")
    Path("all.txt").write_text(Path("all.txt").read_text() + "(0 )0 " * 30)
    with pytest.warns(pdabench.errors.PdabenchWarning):
        assert any(
            "in the training split" in n for n in run.test({"data.path": "all.txt"})["notes"]
        )


def test_a_large_corpus_stays_where_it_is_under_its_digest(monkeypatch):
    monkeypatch.setattr(run_data, "MOST_KEPT_BYTES", 1_500)
    run = pdabench.fit(ON_FILES["entities"], ONE_EPOCH)
    assert (run.path / "data.npz").stat().st_size < 1_500
    assert_scores_again(run)
    shutil.move("cases/corpora/entities", "moved")
    assert run.test({"data.path": "moved"})["test"] == run.result["test"]
    assert len(run_data.trained_on(str(run.path))) == run.result["data"]["train"]["distinct"]
    shutil.move("moved", "cases/corpora/entities")
    with Path("cases/corpora/entities/test.conll").open("a") as file:
        file.write("\nnew\tO\n")
    with pytest.raises(InputError, match="has changed since this run trained on it"):
        run.test()


def test_the_default_data_takes_under_5_mb():
    data = data_module_of(resolve(read_settings("configs/dyck_lstm.yaml")))
    assert 1e6 < len(run_data.file_to_keep(data)) < 4e6


def test_damaged_data_is_named_and_can_be_made_again(cli):
    run = pdabench.fit(TINY, ONE_EPOCH)
    path = run.path / "data.npz"
    path.write_bytes(path.read_bytes()[:-200])
    done = cli("test", run.path)
    assert done.status == 2 and "data.npz is damaged" in done.err
    path.unlink()
    assert json.loads(cli("test", run.path, "--json").out)["test"] == run.result["test"]
