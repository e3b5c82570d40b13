"""`pdabench report`, which compares finished runs on one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from pdabench.cli.parsing import CommandParser
from pdabench.config.keys import DEFAULTS
from pdabench.errors import InputError, suggest, warn
from pdabench.util.wording import counted


def report_command(arguments: Sequence[str], summary: str) -> None:
    parser = CommandParser(
        "report",
        "DIR... --out FILE.html [--export DIR]",
        summary,
        "pdabench report runs --out report.html",
    )
    parser.add_argument("folders", nargs="+", metavar="DIR", help="searched for runs, at any depth")
    parser.add_argument("--out", required=True, metavar="FILE.html", help="the page to write")
    parser.add_argument(
        "--export", metavar="DIR", help="also write the CSV, LaTeX and PDF files here"
    )
    parser.add_argument(
        "--details",
        type=int,
        default=24,
        metavar="N",
        help="settings that get charts of their own; no result is left out (default: 24)",
    )
    parser.add_argument(
        "--searched",
        metavar="KEY,KEY",
        help="the keys whose values validation picks, or none (default: the optimiser's)",
    )
    options = parser.read(arguments)

    from pdabench.analysis.comparisons import SEARCHED
    from pdabench.pages.report.page import build_report
    from pdabench.runs.finished import find_runs

    searched = SEARCHED if options.searched is None else _searched_keys(options.searched)
    collection = find_runs([Path(folder).expanduser() for folder in options.folders])
    page = build_report(collection, max(0, options.details), searched)
    export_folder = Path(options.export).expanduser() if options.export else None
    page.write(Path(options.out).expanduser(), export_folder)
    for run in collection.runs:
        for path, reason in run.left_out.items():
            warn(f"{path} is left out: {reason}")
    left_out = (
        f"; {len(collection.problems)} others are listed as left out" if collection.problems else ""
    )
    print(f"{options.out} compares {counted(len(collection.runs), 'run')}{left_out}")


def _searched_keys(text: str) -> list[str]:
    keys = [] if text == "none" else text.replace(",", " ").split()
    for key in keys:
        if key not in DEFAULTS:
            raise InputError(f"--searched: {key} is not a config key. {suggest(key, DEFAULTS)}")
    return keys
