"""Writes api.md, the reference of the Python API, from the docstrings."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pdabench

PAGE = Path(__file__).with_name("api.md")
_LOADERS = [f"{split}_dataloader" for split in ("train", "val", "test", "predict")]
# The Lightning classes inherit far more than their public interface.
_MEMBERS = {
    "PDADataModule": ["spec", "dataset", *_LOADERS],
    "OracleModule": ["forward", "start_phase", "predict_step", "load_from_checkpoint"],
    **{name: [] for name in ("SCANDataModule", *pdabench.metrics.__all__)},
}


def reference() -> str:
    parts = ["# Python API\n\n`make api` writes this page from the docstrings."]
    for module in (pdabench, pdabench.metrics, pdabench.testing):
        parts.append(f"## {module.__name__}\n\n{inspect.getdoc(module)}")
        for name in module.__all__:
            if callable(public := getattr(module, name)):
                parts += _entries(name, public)
    return "\n\n".join(parts) + "\n"


def _entries(name: str, public: Any) -> Iterator[str]:
    yield f"### {name}\n\n{_described(name, public)}"
    public_members = [
        member for member in vars(public) if inspect.isclass(public) and member[0] != "_"
    ]
    for member in _MEMBERS.get(name, public_members):
        yield f"#### {name}.{member}\n\n{_described(member, getattr(public, member))}"


def _described(name: str, public: Any) -> str:
    text = re.sub(r"\n {8}", " ", inspect.getdoc(public) or "")
    text = re.sub(r"(?m)^ {4}([*\w]+): ", r"- `\1`: ", text)
    text = re.sub(r"(?m)^(Args|Returns|Raises):$", r"*\1:*\n", text).replace("\n    ", "\n")
    if isinstance(public, property | cached_property) or public is pdabench.InputError:
        return text
    parameters = [p for p in inspect.signature(public).parameters.values() if p.name != "self"]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return f"`{name}{bare}`\n\n{text}"


if __name__ == "__main__":
    PAGE.write_text(reference())
