"""`pdabench score`"""

import json
from collections.abc import Sequence
from pathlib import Path

from pdabench.cli.parsing import CommandParser
from pdabench.cli.tables import print_scores
from pdabench.config.identity import data_label
from pdabench.util.start_up import heavy_imports


def run(arguments: Sequence[str], summary: str) -> None:
    parser = CommandParser(
        "score",
        "DATA PREDICTIONS [--json]",
        summary,
        "pdabench score dyck/long.jsonl predictions.jsonl",
    )
    parser.add_argument(
        "data", metavar="DATA", help="a file that `generate` wrote, or its folder for test.jsonl"
    )
    parser.add_argument(
        "predictions", metavar="PREDICTIONS", help="a line for each string, as `predict --json` has"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    options = parser.read(arguments)
    with heavy_imports():
        from pdabench.training.score import score

    scores, config = score(Path(options.data).expanduser(), Path(options.predictions).expanduser())
    if options.json:
        print(json.dumps(scores.stored()))
    else:
        print_scores(scores, f"{data_label(config)}: {options.predictions}")
