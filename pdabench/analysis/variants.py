"""Names the rows of a table by the settings in which they differ."""

from collections.abc import Collection, Sequence
from numbers import Real

from pdabench.analysis.cells import Cell
from pdabench.config.identity import digest
from pdabench.config.keys import ARGUMENTS, Settings
from pdabench.util.grouping import grouped_by
from pdabench.util.wording import without_paths


def with_variants(cells: Sequence[Cell], varied: Collection[str] = ()) -> list[Cell]:
    """Return the cells, each with those of its changed settings that not all rows share.

    A backbone's argument only has to tell it from other rows of that backbone. Each cell also
    gets its label.
    """
    same_backbone = grouped_by(cells, lambda cell: cell.backbone)

    def differs(key: str, cell: Cell) -> bool:
        rivals = same_backbone[cell.backbone] if key.startswith(ARGUMENTS) else cells
        return key in varied or len({digest(other.changed.get(key)) for other in rivals}) > 1

    shown = [{k: v for k, v in cell.changed.items() if differs(k, cell)} for cell in cells]
    keys = list(dict.fromkeys([*varied, *(key for own in shown for key in own)]))
    named = [
        cell.model_copy(update={"variant": variant_text(own, keys)})
        for cell, own in zip(cells, shown, strict=True)
    ]
    labels = {
        name: f"{label} #{number}" if len(names) > 1 else label
        for label, names in grouped_by(dict.fromkeys(c.name for c in named), without_paths).items()
        for number, name in enumerate(names, start=1)
    }
    return [cell.model_copy(update={"label": labels[cell.name]}) for cell in named]


def shared_settings(cell: Cell) -> Settings:
    """Return those of a cell's changed settings that any backbone would take."""
    of_the_backbone = (ARGUMENTS, "model.layers")
    return {key: v for key, v in cell.changed.items() if not key.startswith(of_the_backbone)}


def variant_text(settings: Settings, keys: Sequence[str]) -> str:
    """Return a text such as `depth=2, parameters=8000`, in the order of `keys`."""
    short = [key.rpartition(".")[2] for key in keys]
    names = (own if short.count(own) == 1 else key for key, own in zip(keys, short, strict=True))
    pairs = zip(keys, names, strict=True)
    return ", ".join(f"{name}={_text(settings[key])}" for key, name in pairs if key in settings)


def _text(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def varied_numbers(cells: Sequence[Cell]) -> list[str]:
    """Return the keys, such as a size or a depth, that one backbone has two numbers for."""
    values: dict[tuple[str, str], set[object]] = {}
    for cell in cells:
        for key, value in cell.changed.items():
            if isinstance(value, Real) and not isinstance(value, bool):
                values.setdefault((key, cell.backbone), set()).add(value)
    return list(dict.fromkeys(key for (key, _), own in values.items() if len(own) > 1))
