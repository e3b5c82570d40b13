"""`pdabench predict`"""

import json
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pdabench.cli.output import prints_to_stderr
from pdabench.cli.parsing import CommandParser
from pdabench.config.keys import DECODING_KEYS
from pdabench.runs.folder import RunFolder
from pdabench.util.start_up import heavy_imports
from pdabench.util.text import open_bytes


def run(arguments: Sequence[str], summary: str) -> None:
    parser = CommandParser(
        "predict", "RUN [FILE] [--json]", summary, 'echo "(0 (1 )1" | pdabench predict runs/NAME'
    )
    parser.add_run()
    parser.add_argument("file", nargs="?", metavar="FILE", help="standard input if left out")
    parser.add_settings(DECODING_KEYS, DECODING_KEYS)
    options = parser.read(arguments)
    folder, piped = RunFolder.existing(options.run), options.file in (None, "-")
    name = "standard input" if piped else options.file
    with nullcontext(sys.stdin.buffer) if piped else open_bytes(Path(options.file)) as stream:
        with heavy_imports():
            from pdabench.training.predict import predict

        task = folder.config().definition
        records = predict(folder, stream, name, parser.settings, options.trust_code)
        while True:
            with prints_to_stderr():
                if (record := next(records, None)) is None:
                    return
            text = json.dumps(record) if options.json else task.prediction_text(record)
            print(text or _text(record), flush=True)


def _text(record: dict[str, Any]) -> str:
    # These are there for `score`, and are too many to read.
    record = {key: record[key] for key in record if key not in ("probabilities", "slots")}
    width = max(map(len, record))
    return "".join(f"{key:<{width}}  {_plain(value, width + 2)}\n" for key, value in record.items())


def _plain(value: Any, indent: int, depth: int = 0) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if not isinstance(value, list):
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
    is_picture = bool(value and isinstance(value[0], list) and value[0])
    is_picture = is_picture and isinstance(value[0][0], int)
    text = (f"\n{'':{indent}}" if is_picture else " ").join(
        _plain(v, indent, depth + 1) for v in value
    )
    return f"[{text}]" if depth else text
