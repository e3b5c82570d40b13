"""`pdabench annotate`, which labels strings with states, stacks and valid next symbols."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pdabench.cli.parsing import LANGUAGE_KEYS, CommandParser, data_keys
from pdabench.data.export import json_lines
from pdabench.data.language import language_of
from pdabench.data.readers import typed_lines
from pdabench.data.vocabulary import Tokenizer
from pdabench.errors import InputError
from pdabench.formal.strings import Strings
from pdabench.util.text import open_bytes

# Strings are labelled in groups of this many symbols, padding included, so memory stays flat.
_SYMBOLS_AT_ONCE = 200_000


def annotate_command(arguments: Sequence[str], summary: str) -> None:
    parser = CommandParser(
        "annotate",
        "--data.language NAME [--data.KEY VALUE]... [FILE] [--json]",
        summary,
        'echo "(0 (1 )1 )0" | pdabench annotate --data.language dyck',
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help="standard input if left out")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_settings(
        data_keys("path", "lookahead", "score_padding"), LANGUAGE_KEYS, with_config=True
    )
    options = parser.read(arguments)
    language = language_of(parser.language_config().data)
    tokenizer = Tokenizer(language)

    piped = options.file in (None, "-")
    name = "standard input" if piped else options.file
    with nullcontext(sys.stdin.buffer) if piped else open_bytes(Path(options.file)) as stream:
        lines = typed_lines(stream, name, language.symbol_codes)
        rows = (
            tokenizer.encode(line.words, f"{name}:{line.number}", not line.is_whole)
            for line in lines
        )
        for group in _groups(rows, 1 if stream.isatty() else _SYMBOLS_AT_ONCE):
            records = json_lines(language, Strings.from_lists(group))
            sys.stdout.writelines(
                records if options.json else (_table(json.loads(r)) for r in records)
            )


def _groups(rows: Iterable[list[int]], symbols: int) -> Iterator[list[list[int]]]:
    """Yield the strings in batches of about this many symbols, padding included."""
    group: list[list[int]] = []
    longest = 1
    try:
        for row in rows:
            if group and (len(group) + 1) * max(longest, len(row)) > symbols:
                yield group
                group, longest = [], 1
            group.append(row)
            longest = max(longest, len(row))
            if len(group) * longest >= symbols:
                yield group
                group, longest = [], 1
    except InputError:
        # The lines before a bad one are still labelled.
        yield group
        raise
    yield group


def _table(record: dict[str, Any]) -> str:
    """Return one string's verdict, and a line of labels for each of its positions."""
    tokens, steps = record["tokens"], len(record["next"])
    verdict = "accepted" if record["accepted"] else "rejected: it ends too soon"
    if steps <= len(tokens):
        verdict = f"rejected: symbol {steps}, {tokens[steps - 1]}, cannot follow"
    if record.get("log_probability") is not None:
        verdict += f", with log-probability {record['log_probability']:.4f}"
    has_labels = "states" in record
    rows = [["t", "symbol", *(["state", "stack"] if has_labels else []), "may follow"]]
    for step, symbol in enumerate(["", *tokens][:steps]):
        next_symbols = record["next"][step] + (["<end>"] if record["can_end"][step] else [])
        if "end_probability" in record:
            probabilities = [*record["next_probabilities"][step], record["end_probability"][step]]
            next_symbols = [
                f"{name} ({p:.3g})" for name, p in zip(next_symbols, probabilities, strict=False)
            ]
        labels = (
            [record["states"][step], f"[{' '.join(record['stacks'][step])}]"] if has_labels else []
        )
        rows.append([str(step), symbol, *labels, " ".join(next_symbols)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join([f"{' '.join(tokens) or '(the empty string)'}: {verdict}", *lines, "", ""])
