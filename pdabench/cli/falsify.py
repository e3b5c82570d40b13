"""`pdabench falsify`"""

from collections.abc import Sequence

from pdabench.cli import tables
from pdabench.cli.parsing import CommandParser
from pdabench.cli.several_runs import for_each_run
from pdabench.pages.counterexamples import compared, heading_of, verdicts
from pdabench.runs.counterexamples import Counterexample, Falsification
from pdabench.runs.folder import RunFolder
from pdabench.util.start_up import heavy_imports


def run(arguments: Sequence[str], summary: str) -> None:
    usage = "RUN... [--max_length N] [--count N] [--seconds N] [--json]"
    parser = CommandParser("falsify", usage, summary, "pdabench falsify runs/NAME")
    parser.add_run(several=True)
    parser.add_argument(
        "--max_length", type=int, metavar="N", help="default: five times that of training"
    )
    parser.add_argument(
        "--count", type=int, metavar="N", help="the most prefixes to try (default: 400000)"
    )
    parser.add_argument("--seconds", type=float, metavar="N", help="also stop after this time")
    options = parser.read(arguments)

    def falsify(folder: RunFolder) -> Falsification:
        folder.config()  # A damaged run is refused before torch is loaded.
        with heavy_imports():
            from pdabench.interpret.falsifying.run import falsify_run

        limits = (options.max_length, options.count, options.seconds)
        return falsify_run(folder, *limits, options.trust_code)

    for_each_run(options, falsify, _show)


def _show(finding: Falsification, folder: RunFolder) -> None:
    out = tables.console()
    out.print(f"\n{tables.title(folder.config())}\n", style="bold")
    paragraphs = ["\n".join([*verdicts(finding), *finding.notes.values()])]
    for metric in finding.exact_by_metric:
        own = [example for example in finding.counterexamples if example.metric == metric]
        is_main = metric == finding.metric
        paragraphs += map(_text_of, own if is_main else own[:1])
        paragraphs += ["\n".join(finding.in_common)] * is_main
    out.print("\n\n".join(filter(None, paragraphs)), soft_wrap=True)


def _text_of(example: Counterexample) -> str:
    parts = compared(example)
    widths = [max(len(right), len(given)) for right, given, _ in parts]
    rows = {
        "true": [right for right, _, _ in parts],
        "predicted": [given for _, given, _ in parts],
        "": ["^" * len(given) * differs for _, given, differs in parts],
    }
    lines = [f"  {'string':<10} {example.pattern or '(empty)'}"]
    for name, cells in rows.items():
        lines.append(f"  {name:<10} {' '.join(map(str.ljust, cells, widths))}".rstrip())
    return "\n".join([heading_of(example), *lines])
