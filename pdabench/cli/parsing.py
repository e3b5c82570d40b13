"""The command line's flags, and the settings that they give in the order in which they came."""

import argparse
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, DefaultHelpFormatter

from pdabench.config.keys import ARGUMENTS, FIELDS, SECTIONS
from pdabench.config.resolve import check_known, resolve
from pdabench.config.schema import Config
from pdabench.config.sources import flag_settings
from pdabench.errors import InputError, suggest
from pdabench.runs.config_files import Layers


class _Formatter(DefaultHelpFormatter):
    """Our help texts state their own defaults."""

    def _get_help_string(self, action: argparse.Action) -> str:
        return action.help or ""


class Parser(ArgumentParser):
    def __init__(self, command: str, usage: str, description: str) -> None:
        super().__init__(
            prog=f"pdabench {command}",
            usage=f"pdabench {command} {usage}",
            description=description,
            formatter_class=_Formatter,
            allow_abbrev=False,
            print_config=None,
        )
        layers = Layers()

        class Store(argparse.Action):
            def __call__(self, parser: Any, namespace: Any, text: Any, option: Any = None) -> None:
                if option == "--config":
                    layers.add_config(text)
                else:
                    layers.add(flag_settings(option.removeprefix("--"), text))

        self.layers, self.settings, self._store = layers, layers.settings, Store

    def add_settings(self, keys: Iterable[str], with_config: bool = False) -> None:
        """Add a flag for each config key. Their values gather in `settings`; later ones win."""
        if with_config:
            help = "a YAML file, configs/NAME.yaml from the package, or inline JSON; it may repeat"
            self.add_argument("--config", action=self._store, metavar="FILE", help=help)
        groups: dict[str, Any] = {"": self}
        for key in keys:
            section, field = key.rpartition(".")[0], FIELDS[key]
            if section not in groups:
                groups[section] = self.add_argument_group(section)
                self.add_argument(
                    f"--{section}",
                    dest=f"all_{section}",
                    action=self._store,
                    help=argparse.SUPPRESS,
                )
            choices = " | ".join(re.findall(r"'([^']+)'", str(field.annotation)))
            help = field.description + (f": {choices}" if choices else "")  # type: ignore[operator]
            if field.default is not None:
                help += f" (default: {json.dumps(field.default).replace(chr(34), '')})"
            groups[section].add_argument(f"--{key}", action=self._store, metavar="V", help=help)

    def add_run(self, several: bool = False) -> None:
        if several:
            self.add_argument(
                "runs", nargs="+", metavar="RUN", help="a run folder, or a folder of them"
            )
        else:
            self.add_argument("run", metavar="RUN", help="a run folder")
        self.add_argument(
            "--trust_code",
            action="store_true",
            help="import the classes that a run from elsewhere names",
        )
        self.add_argument("--json", action="store_true", help="print JSON instead of text")

    def read(self, arguments: Sequence[str]) -> Any:
        known = self._option_string_actions
        for argument in arguments:
            flag = argument.partition("=")[0]
            if argument == "--":
                break
            if not flag.startswith("--") or flag in known:
                continue
            if flag.startswith(f"--{ARGUMENTS}.") and f"--{ARGUMENTS}" in known:
                self.add_argument(flag, dest=f"argument_{len(known)}", action=self._store)
                continue
            if flag[2:] in FIELDS:
                raise InputError(f"{flag[2:]}: `{self.prog}` does not take this key")
            if flag[2:].split(".")[0] in SECTIONS or any(
                key.endswith(f".{flag[2:]}") for key in FIELDS
            ):
                check_known(flag[2:])
            raise InputError(
                f"{flag}: unknown option. {suggest(flag, [k for k in known if k[1] == '-'], 6)}"
            )
        return self.parse_args(list(arguments))

    def language_config(self) -> Config:
        if not (config := resolve(self.settings)).definition.has_language:
            raise InputError(f"`{self.prog}` needs a language, and the task {config.task} has none")
        return config

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(f"{message.splitlines()[0]}. See `{self.prog} --help`.")


def data_keys(*left_out: str) -> list[str]:
    return [key for key in FIELDS if key.startswith("data.") and key[5:] not in left_out]


def positive(flag: str, value: int | None) -> int | None:
    if value is not None and value < 1:
        raise InputError(f"{flag}: must be at least 1, not {value}")
    return value
