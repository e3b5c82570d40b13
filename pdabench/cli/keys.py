"""`pdabench keys`"""

import textwrap
from collections.abc import Sequence

from pdabench.cli.parsing import CommandParser, explanation
from pdabench.config.keys import FIELDS, SECTIONS
from pdabench.errors import InputError, suggest


def run(arguments: Sequence[str], summary: str) -> None:
    parser = CommandParser("keys", "[WORD]", summary, "pdabench keys model")
    parser.add_argument("word", nargs="?", metavar="WORD", help="list only keys that contain it")
    word = (parser.read(arguments).word or "").lstrip("-")
    if not (keys := [key for key in FIELDS if word in key]):
        raise InputError(f"no config key contains {word!r}. {suggest(word, [*SECTIONS, *FIELDS])}")
    for key in keys:
        print(textwrap.fill(f"--{key:<32} {explanation(key)}", 100, subsequent_indent=" " * 35))
