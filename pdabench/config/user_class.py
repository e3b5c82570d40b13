"""A class of the user's that a config names: `file.py:Class` or `package.module:Class`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from pdabench.config.backbones import hf_type
from pdabench.errors import InputError, suggest


@dataclass(frozen=True)
class UserClass:
    source: str
    name: str
    key: str = "model.backbone"
    """The config key that names it."""

    @classmethod
    def named(cls, backbone: str, key: str = "model.backbone") -> "UserClass | None":
        """Parse `file.py:Class` or `module:Class`. Return None for a built-in backbone."""
        source, colon, name = backbone.rpartition(":")
        if not colon or (key == "model.backbone" and hf_type(backbone) is not None):
            return None
        user_class = cls(source, name, key)
        dotted = name.split(".") + ([] if user_class.is_file else source.split("."))
        if not all(part.isidentifier() for part in dotted):
            raise InputError(
                f"{key}: {backbone!r} is neither file.py:Class nor package.module:Class"
            )
        return user_class

    @classmethod
    def of_class_path(cls, path: str, key: str) -> "UserClass | None":
        """Parse a `class_path`, as LightningCLI writes it. Return None for Lightning's own."""
        if "." not in path and ":" not in path:
            return None
        if ":" not in path and path.startswith("lightning."):
            return None
        return cls.named(path if ":" in path else ":".join(path.rsplit(".", 1)), key)

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    def located(self) -> "UserClass":
        """Return it with an absolute path, so that the run opens from any folder."""
        if not self.is_file:
            return self
        path = Path(os.path.abspath(os.path.expanduser(self.source)))
        if not path.is_file():
            beside = sorted(other.name for other in path.parent.glob("*.py"))
            hint = suggest(path.name, beside, 4) if beside else ""
            raise InputError(f"{self.key}: no such file: {self.source}. {hint}")
        return replace(self, source=str(path))
