"""`pdabench report`"""

from collections.abc import Sequence
from pathlib import Path

from pdabench.cli.parsing import Parser
from pdabench.errors import warn


def run(arguments: Sequence[str], summary: str) -> None:
    parser = Parser("report", "DIR... --out FILE.html [--export DIR]", summary)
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
        help="settings shown in detail (default: 24)",
    )
    options = parser.read(arguments)

    from pdabench.report.building import build_report
    from pdabench.runs.finished import find_runs

    found = find_runs([Path(folder) for folder in options.folders])
    page = build_report(found, max(0, options.details))
    page.write(Path(options.out), Path(options.export) if options.export else None)
    for run in found.runs:
        for path, why in run.left_out.items():
            warn(f"{path} is left out: {why}")
    left_out = f"; {len(found.problems)} others are listed as left out" if found.problems else ""
    print(f"{options.out} compares {len(found.runs)} runs{left_out}")
