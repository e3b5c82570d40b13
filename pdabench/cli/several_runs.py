"""Applies `test` or `probe` to one run, to several, or to a folder of them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pdabench.cli.output import prints_to_stderr
from pdabench.errors import InputError, warn
from pdabench.runs.finished import run_folders
from pdabench.runs.folder import RunFolder
from pdabench.runs.result import Stored

Found = TypeVar("Found", bound=Stored)


def for_each_run(
    options: Any,
    work: Callable[[RunFolder], Found | None],
    show: Callable[[Found, RunFolder], None],
) -> None:
    """Apply `work` to each run, and print what it finds. A run that fails stops no other."""
    roots = [Path(name).expanduser() for name in options.runs]
    for root in roots:
        if not root.is_dir():
            raise InputError(f"no such run folder: {root}")
    is_one = len(roots) == 1 and RunFolder(roots[0]).record_path.exists()
    folders = [RunFolder(roots[0])] if is_one else run_folders(roots)
    records, failures = [], 0
    for folder in folders:
        try:
            with prints_to_stderr():
                found = work(folder)
        except InputError as error:
            if is_one:
                raise
            failures += 1
            warn(f"{folder.path} is left out: {error}")
            continue
        if found is not None and options.json:
            records.append(
                found.stored() if is_one else {"run": str(folder.path), **found.stored()}
            )
        elif found is not None:
            if not is_one:
                print(f"\n{folder.path}")
            show(found, folder)
    if options.json and (records or failures):
        print(json.dumps(records[0] if is_one else records))
    if failures:
        raise InputError(f"{failures} of {len(folders)} runs are left out")
