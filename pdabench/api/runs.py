"""The public `fit`, `load`, `results` and `Run`. Only the calls that need torch import it."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pdabench.api.settings import plain_settings
from pdabench.config.keys import settings_from
from pdabench.config.resolve import resolve
from pdabench.errors import InputError, warn
from pdabench.runs.config_files import Layers
from pdabench.runs.finished import find_runs
from pdabench.runs.folder import RunFolder
from pdabench.runs.migrations.misreading import misreading_note
from pdabench.runs.result import FORMAT
from pdabench.util.process import debugging, heavy_imports
from pdabench.util.storage import read_json

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from pdabench.data.datamodule import PDADataModule
    from pdabench.training.module import OracleModule

Source = str | os.PathLike[str] | Mapping[str, Any]


def fit(*configs: Source, debug: bool = False) -> "Run":
    """Train, test and write a run folder, as `pdabench fit` does. Repeating the call resumes it.

    Args:
        *configs: YAML files, or mappings with nested or dotted keys. Later ones win.
            `model.backbone` may be a class, also one that is defined in a notebook.
        debug: Whether to train uncompiled and with no progress bar, so that breakpoints work.

    Returns:
        The finished run. Training uses one device; use the command line for several.
    """
    with heavy_imports():
        from pdabench.training.fit import fit as fit_config

    layers = Layers()
    for config in configs:
        if isinstance(config, Mapping):
            layers.add(settings_from(config))
        else:
            layers.add_config(os.fspath(config))
    with debugging(debug):
        finished = fit_config(resolve(plain_settings(layers.settings)), layers.stored_run)
    assert finished is not None
    return Run(finished[0].path)


def load(path: str | os.PathLike[str], *, trust_code: bool = False) -> "Run":
    """Open a run folder.

    Args:
        path: The folder.
        trust_code: Whether to import a class that the run names, although the run was trained
            on another machine.
    """
    return Run(path, trust_code=trust_code)


def results(*folders: str | os.PathLike[str]) -> "pd.DataFrame":
    """Return a DataFrame of finished runs, with a row for each run, test and metric.

    Args:
        *folders: Where to look for runs, at any depth. The default is `runs`.

    Returns:
        The columns `run`, `language`, `backbone`, `seed`, `test`, `metric`, `value`, `baseline`,
        each config key that varies, `picked`, `sees_future` and `notes`. `picked` is false for a
        run whose hyperparameters a search did not select. `test` is `val` for the selected
        epoch's validation scores, `test` for the test split, or the settings of another test.
        If any run comes from `certify --repair`, a column `repaired` marks it, as does `backbone`.
    """
    from pdabench.analysis.data_frame import results_table

    collection = find_runs([Path(folder).expanduser() for folder in folders or ["runs"]])
    left_out = collection.problems | {
        p: reason for run in collection.runs for p, reason in run.left_out.items()
    }
    for path, reason in left_out.items():
        warn(f"{path} is left out: {reason}")
    return results_table(collection.runs)


class Run:
    """A run folder, as `fit` and `load` return it."""

    def __init__(self, path: str | os.PathLike[str], *, trust_code: bool = False) -> None:
        self._folder = RunFolder.existing(os.path.abspath(os.path.expanduser(path)))
        self._trust_code = trust_code
        self._opened: dict[int | None, tuple[PDADataModule, OracleModule]] = {}

    def __repr__(self) -> str:
        return f"pdabench.load({str(self.path)!r})"

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._folder.path

    @property
    def config(self) -> dict[str, Any]:
        """The run's resolved config, as nested plain values."""
        return self._folder.config().stored()

    @property
    def result(self) -> dict[str, Any]:
        """The contents of `result.json`."""
        if self._folder.result() is None:
            raise InputError(f"{self.path} has not finished. The same `fit` again resumes it.")
        if note := misreading_note(self._folder):
            warn(f"{self.path}: {note}")
        return read_json(self._folder.result_path, FORMAT)

    def test(
        self, settings: Mapping[str, Any] | None = None, *, phase: int | None = None
    ) -> dict[str, Any]:
        """Score the run again, and return what `pdabench test --json` prints.

        Args:
            settings: `data.*` keys that choose other test data, and `trainer.*` keys.
            phase: The phase whose weights are scored, from 0. By default each head is scored after
                the last phase that trained it.
        """
        from pdabench.training.evaluate import evaluate

        overrides = plain_settings(settings_from(settings or {}))
        scores = evaluate(self._folder, overrides, phase, self._trust_code)
        assert scores is not None
        return scores.stored()

    def probe(self, *, phase: int | None = None, strings: int = 2_000) -> dict[str, Any]:
        """Probe the frozen model, and return what `pdabench probe --json` prints.

        Args:
            phase: The phase whose weights are probed. The default is the last that trained the
                symbol or stack heads.
            strings: The number of strings to fit the probes on, and of other strings to score on.
        """
        from pdabench.interpret.probing.run import probe_run

        return probe_run(self._folder, phase, strings, self._trust_code).stored()

    def falsify(
        self,
        *,
        max_length: int | None = None,
        count: int | None = None,
        seconds: float | None = None,
        most: int | None = None,
        save: str | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Seek the shortest counterexample, and return what `pdabench falsify --json` prints.

        A task with answers is sampled from short to long. There `max_length` is the longest length
        to ask for, and `count` is in symbols.

        Args:
            max_length: The longest prefix to try. The default is five times the training length.
            count: The most prefixes to try. The default is 400,000, or fewer for a large model.
            seconds: A time limit. With one, the result may not be reproducible.
            most: Seek up to this many counterexamples. Such a search is not stored with the run.
            save: A file to write them to, as whole strings that `data.extra_path` reads.
        """
        from pdabench.interpret.falsifying.run import falsify_run

        limits = (max_length, count, seconds)
        return falsify_run(self._folder, *limits, self._trust_code, most=most, save=save).stored()

    def certify(
        self,
        *,
        repair: bool = False,
        steps: int | None = None,
        out: str | os.PathLike[str] | None = None,
        check: bool = False,
    ) -> dict[str, Any]:
        """Try to prove the model right at every length, as `pdabench certify --json` does.

        Args:
            repair: Whether to train a copy until it is proved. It is saved as a new run, whose
                folder is `run` in the result.
            steps: The most steps of the repair. The default is 3,000.
            out: The new run's folder. The default is this one's name with `-repaired`.
            check: Only check the stored certificate, and raise `RuntimeError` unless it holds.
        """
        from pdabench.interpret.certifying.run import certify_run, check_run

        if not check:
            return certify_run(self._folder, repair, steps, out, self._trust_code).stored()
        if repair or steps is not None or out is not None:
            raise InputError("check: it searches for nothing, so it takes no repair, steps or out")
        return check_run(self._folder, self._trust_code).stored()

    def backbone(self, *, phase: int | None = None) -> "nn.Module":
        """Return the trained backbone, on the CPU and in evaluation mode.

        It is the very module that this object's `hidden` runs, so hooks on it fire there, and
        changes to it show there. `phase` has the same default as in `probe`.
        """
        from pdabench.interpret.probing.run import backbone_without_data

        backbone = backbone_without_data(self._folder, phase, self._trust_code)
        if backbone is not None:
            return backbone
        return self._open(phase)[1].encoder.get_submodule("backbone")

    def hidden(
        self, string: str | list[str], module: str | None = None, *, phase: int | None = None
    ) -> Any:
        """Return one string's hidden states: the inputs of the heads, or a submodule's output.

        Args:
            string: A list of symbols, or a text with spaces between them.
            module: A name from `backbone().named_modules()`, such as `layers.0.mixer`.
            phase: As in `probe`.

        Returns:
            A tensor of shape (1 + symbols, width): for the start, and after each symbol. A
            submodule's output has its own shape without the batch, and of a tuple it is the first
            tensor. If the submodule runs several times, as a cell does, its outputs are stacked.
        """
        import torch

        from pdabench.models.tracing import submodule_output

        data, oracle = self._open(phase)
        words = string.split() if isinstance(string, str) else list(string)
        encode = partial(oracle.encoder, *data.tokens_of(words, "the string"))
        with torch.no_grad():
            if module is None:
                return encode()[0]
            return submodule_output(oracle.encoder.get_submodule("backbone"), module, encode)

    def _open(self, phase: int | None) -> "tuple[PDADataModule, OracleModule]":
        """Return the run's data and its module after `phase`, which are loaded only once."""
        from pdabench.interpret.probing.run import open_oracle

        if phase not in self._opened:
            data, oracle, index = open_oracle(self._folder, phase, self._trust_code)
            self._opened[phase] = self._opened.setdefault(index, (data, oracle))
        return self._opened[phase]
