"""`pdabench probe`"""

from collections.abc import Mapping, Sequence
from typing import Any

from pdabench.cli import tables
from pdabench.cli.parsing import CommandParser
from pdabench.cli.several_runs import for_each_run
from pdabench.runs.folder import RunFolder
from pdabench.runs.probing import COLUMNS, SCORES, Probing, interval_key, slot_means
from pdabench.util.start_up import heavy_imports


def run(arguments: Sequence[str], summary: str) -> None:
    parser = CommandParser(
        "probe", "RUN... [--phase I] [--strings N] [--json]", summary, "pdabench probe runs/NAME"
    )
    parser.add_run(several=True)
    parser.add_argument(
        "--phase",
        type=int,
        metavar="I",
        help="from 0 (default: the last that trained the symbol or stack heads)",
    )
    parser.add_argument(
        "--strings",
        type=int,
        default=2000,
        metavar="N",
        help="to fit on, and as many to score on (default: 2000)",
    )
    options = parser.read(arguments)

    def probe(folder: RunFolder) -> Probing:
        with heavy_imports():
            from pdabench.interpret.probing.run import probe_run

        return probe_run(folder, options.phase, options.strings, options.trust_code)

    for_each_run(options, probe, _show)


def _show(finding: Probing, folder: RunFolder) -> None:
    out, phase, config = tables.console(), finding.phase, folder.config()
    out.print(f"\n{tables.title(config)}, phase {phase} ({config.phases[phase]})\n", style="bold")
    probes = tables.table("site", "probe", "target", *COLUMNS, text_columns=3)
    for (site, probe, target), means in slot_means(finding.probes).items():
        short = target.removeprefix("slots from the ")
        probes.add_row(site, probe, short, *(f"{mean:.3f}" for mean in means.values()))
    out.print(probes)
    out.print(
        "\n`bottom` and `top` are means over the slots, counted from there; --json has each slot. "
        "The last three columns are controls.",
        soft_wrap=True,
    )
    if finding.interventions:
        swaps = tables.table("site", "swap", "dims", *SCORES, text_columns=2)
        for row in finding.interventions:
            rates = (_rate(row, score) for score in SCORES)
            swaps.add_row(row["site"], row["swap"], str(row["dimensions"]), *rates)
        out.print()
        out.print(swaps)
        out.print(
            "\nSuccess: the model follows the automaton where the swap shows, and stays right "
            "elsewhere. In brackets is Wilson's interval over this one model's trials. `random` is "
            "the control of `slot`. `das` trains its subspace, and its control is `das_untrained`.",
            soft_wrap=True,
        )
    for note in finding.notes.values():
        out.print(note, soft_wrap=True)


def _rate(row: Mapping[str, Any], score: str) -> str:
    low, high = row[interval_key(score)]
    return f"{row[score]:.3f} [{low:.2f}, {high:.2f}]"
