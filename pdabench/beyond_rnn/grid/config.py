"""The keys of `task: grid`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from pdabench.beyond_rnn.items.config import ItemTask
from pdabench.config.meaning import Meaning
from pdabench.config.sections import SYSTEMS, Integer, Number, Section, as_list, key
from pdabench.config.task import Draft, SharedConfig
from pdabench.errors import InputError


class GridConfig(Section):
    source: Literal["digits", "shapes"] = key("digits", "the data, unless data.path names images")
    arrays: Annotated[list[str] | None, BeforeValidator(as_list)] = key(
        None, "the arrays to read: images and labels, in turn"
    )
    goal: Literal["classify", "segment"] = key("classify", "a label for each image, or each pixel")
    systems: Annotated[list[Literal["mdrnn", "cnn"]], *SYSTEMS] = key(
        ["mdrnn", "cnn"], "trained one after another"
    )
    cell: Literal["lstm", "rnn"] = key("lstm", "MDLSTM, or the plain MDRNN")
    directions: Literal["all", "one"] = key("all", "scan from every corner, or from the first")
    patch: Integer = key(1, "pixels along each side of one step's input", ge=1, le=64)
    size: Integer = key(12, "shapes: pixels along each side", ge=6, le=512)
    dimensions: Integer = key(2, "of the shapes, or of a file's images", ge=1, le=4)
    warp: Number = key(
        0.05, "how far a warped image's pixels move, as a share of its side", ge=0, le=1
    )


class GridTask(ItemTask):
    name = "grid"
    data_module = "pdabench.beyond_rnn.grid.data:GridDataModule"
    module = "pdabench.beyond_rnn.grid.module:GridModule"
    section = GridConfig
    model_keys = ("grid.systems", "grid.cell", "grid.directions", "grid.patch")
    meanings = {
        "error": Meaning("The share of wrong images or pixels.", higher_is_better=False),
        "warped_error": Meaning("The error after an elastic deformation.", higher_is_better=False),
    }
    decoding_keys = ("grid.warp",)
    source_keys = ("grid.source", "grid.size")
    file_kind = "arrays"

    def fill_task_keys(self, settings: Draft) -> None:
        if "cnn" in settings["grid.systems"] and settings["grid.dimensions"] > 3:
            raise InputError("grid.systems: the cnn takes at most 3 dimensions. Leave it out.")
        from_files = settings["data.path"] is not None
        if from_files:
            settings.ignore("grid.source", because="the images come from data.path")
        if self.is_generated(settings):
            return
        settings.ignore("grid.size", because="it shapes the generated images")
        if not from_files:
            settings.ignore("grid.dimensions", because="the digits have two")
            if settings["grid.goal"] == "segment":
                raise InputError("grid.goal: the digits have no masks. Use grid.source: shapes.")

    def is_generated(self, settings: Draft) -> bool:
        return settings["grid.source"] == "shapes"

    def built_in_data(self, config: SharedConfig) -> str:
        return config.grid.source

    def model_label(self, config: SharedConfig) -> str:
        return f"md{config.grid.cell}"
