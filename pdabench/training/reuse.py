"""Finds the folder of a run. A stored run is reused only if today's code would make it again."""

import glob
import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch

from pdabench import provenance
from pdabench.config.backbones import hf_type
from pdabench.config.identity import default_run_name, differences, run_label
from pdabench.config.keys import Settings
from pdabench.config.schema import Config
from pdabench.config.user_class import classes_in
from pdabench.errors import InputError
from pdabench.models.conventions import marked_options
from pdabench.runs.behaviour import Behaviour
from pdabench.runs.folder import RunFolder
from pdabench.runs.identity import edited_files, identify, named_code
from pdabench.runs.migrations import started_from_other_weights
from pdabench.runs.misreading import other_data
from pdabench.runs.result import Record
from pdabench.tasks.data import TaskDataModule
from pdabench.tasks.module import module_of
from pdabench.tasks.run_data import data_for_new_run
from pdabench.training.rehearsal import rehearse
from pdabench.training.stored_scores import other_scores


class PlannedRun:
    """The run that a config makes today: its identity, its data, and what the code computes."""

    def __init__(self, config: Config) -> None:
        self.config, self.identity = config, identify(config)

    @cached_property
    def data(self) -> TaskDataModule:
        return data_for_new_run(self.config)

    @cached_property
    def behaviour(self) -> Behaviour | None:
        return rehearse(self.data)

    @cached_property
    def versions(self) -> dict[str, str]:
        """Of pdabench, of the libraries that train, and of those that the user's classes import."""
        modules = {name for code in named_code(self.config).values() for name in code.libraries}
        uses_transformers = self.config.model.pretrained or hf_type(self.config.model.backbone)
        return provenance.library_versions(
            modules | ({"transformers"} if uses_transformers else set())
        )

    def record(self) -> Record:
        """Return what `run.json` says of this run."""
        return {
            "identity": self.identity,
            "source": provenance.SOURCE,
            "versions": self.versions,
            "data": self.data.contents_digest,
            "behaviour": self.behaviour and self.behaviour.stored(),
        }

    def folder_under(self, parent: Path) -> RunFolder:
        """Return the folder in `parent` that holds this run, or else a new one for it."""
        name = default_run_name(self.config, self.identity)
        for folder in self._with_its_identity(parent, name):
            if not self.change_since(folder):
                return folder
        numbered = (f"{name}-{number}" for number in itertools.count(2))
        folders = (RunFolder(parent / own) for own in itertools.chain([name], numbered))
        return next(folder for folder in folders if not _has_a_record(folder))

    def refuse_another_run(self, folder: RunFolder) -> None:
        """Refuse a folder that holds anything but this run, with what has changed."""
        folder.refuse_other_files()
        if folder.record_path.exists() and (change := self.change_since(folder)):
            raise InputError(
                f"run_dir: {folder.path} holds another run: {change}. Choose another run_dir."
            )

    def change_since(self, folder: RunFolder) -> str:
        """Say why the folder's run is not the one that would be made today, or return ""."""
        record, stored = folder.record(), folder.behaviour()
        if different := self._other_settings(record):
            edited = ", ".join(edited_files(folder, self.config))
            return f"{edited} has changed, so {different}" if edited else different
        if record["data"] is None and not folder.has_trained():
            return ""
        if started_from_other_weights(record["identity"], record["format"]):
            return "its backbone's first weights were drawn otherwise than they are today"
        is_same_source = (record["source"], record.get("versions")) == (
            provenance.SOURCE,
            self.versions,
        )
        if not is_same_source and other_data(folder, self.data):
            return (
                "it was trained on other examples than these settings give today, as happens "
                "after a change to a reader, to the sampler or to NumPy"
            )
        if stored and self.behaviour and self.behaviour.is_comparable_to(stored):
            return self.behaviour.change_since(stored)
        if is_same_source and stored == self.behaviour:
            return ""
        if record["format"] == 1 and _depends_on_conventions(self.data):
            return "it was trained without its class's auxiliary loss or marked parameters"
        return other_scores(folder, self.data, self.config.trainer.accelerator)

    def _other_settings(self, record: Record) -> str:
        if "exact_identity" in record:
            return differences(record["exact_identity"], self._exact_identity)
        return differences(record["identity"], self.identity)

    @cached_property
    def _exact_identity(self) -> Settings:
        return identify(self.config, exact=True)

    def _with_its_identity(self, parent: Path, name: str) -> Iterator[RunFolder]:
        """Yield the folders with this identity. An earlier release may have used another hash."""
        paths = parent.glob(f"{glob.escape(run_label(self.config))}-{'[0-9a-f]' * 8}*")
        for folder in map(RunFolder, sorted(paths, key=lambda p: (p.name != name, p.name))):
            with suppress(InputError):
                if not self._other_settings(folder.record()):
                    yield folder


def _has_a_record(folder: RunFolder) -> bool:
    """Return whether a folder holds a run. A damaged record raises, so its folder is named."""
    return folder.record_path.exists() and bool(folder.record())


def _depends_on_conventions(data: TaskDataModule) -> bool:
    """Return whether a user's class has an auxiliary loss or a mark that changes its training."""
    if not classes_in((settings := data.config.model).backbone):
        return False
    with torch.random.fork_rng([]):
        module = module_of(data.spec, data.config)
    usual = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    marks = (marked_options(*named).items() for named in module.model.named_parameters())
    is_marked = any(value != usual.get(key) for own in marks for key, value in own)
    return is_marked or any(module.checked.auxiliary.values())
