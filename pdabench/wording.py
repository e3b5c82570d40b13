"""Lists, counts and file names, as messages and pages write them."""

import re
from collections.abc import Sequence

_LONGEST_FILE_NAME = 120


def listed(names: Sequence[str]) -> str:
    """Return a list such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def first_few(names: Sequence[str], most: int = 8) -> str:
    """Return a list such as "a, b and 7 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def file_name(*parts: str) -> str:
    """Return a safe name: `curves` and `dyck k=3, lstm` give `curves_dyck-k3_lstm`."""
    pieces = (piece for part in parts for piece in part.replace("=", "").split(", "))
    words = (re.sub(r"[^A-Za-z0-9_]+", "-", piece).strip("-") for piece in pieces)
    return "_".join(filter(None, words))[:_LONGEST_FILE_NAME]


def duration(seconds: float) -> str:
    """Return a rough time such as "40 s", "12 minutes" or "2.5 hours"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7_200 else f"{seconds / 3_600:,.1f} hours"
