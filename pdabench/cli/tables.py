"""The closing table of `fit` and `test`."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from pdabench.config.identity import backbone_label, language_label
from pdabench.config.schema import Config

_DETAILS = (
    ("by_depth", "stack_exact", "depth"),
    ("by_kind", "classification_accuracy", "kind of string"),
)


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def table(*columns: str, text_columns: int = 1) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, column in enumerate(columns):
        result.add_column(
            column, justify="left" if index < text_columns else "right", overflow="fold"
        )
    return result


def title(config: Config) -> str:
    model = backbone_label(config) + f", {config.model.decomposition}" * (config.task == "oracle")
    return f"{language_label(config)}: {model}, seed {config.seed}"


def print_result(result: dict[str, Any], config: Config, last_line: str = "") -> None:
    out, protocol = console(), config.protocol + (", modified" if result["modified"] else "")
    out.print(f"\n{title(config)}{f' ({protocol})' * (config.task == 'oracle')}\n", style="bold")
    groups = [group for group in ("test", "baseline", "ceiling") if result.get(group)]
    scores = table("metric", *(g.replace("ceiling", "causal best") for g in groups), "from phase")
    for name in result["test"]:
        mark = " †" if name in result["sees_future"] else ""
        values = (f"{result[g][name]:.4f}" if name in result[g] else "" for g in groups)
        phase = result["from_phase"][name]
        scores.add_row(name + mark, *values, f"{phase} {config.phases[phase]}")
    out.print(scores)

    for grouping, metric, heading in _DETAILS:
        ours, baseline = (
            result["breakdown"][g].get(grouping, {}).get(metric) for g in ("test", "baseline")
        )
        if ours:
            detail = table(heading, metric, "baseline")
            for group, value in ours.items():
                detail.add_row(group, f"{value:.4f}", f"{baseline[group]:.4f}")
            out.print()
            out.print(detail)

    notes = list(result["notes"])
    if result["sees_future"]:
        notes[0] = f"† {notes[0]}"
    if rule := result.get("recognition_baseline"):
        notes.append(f"The baseline for recognition is {rule}.")
    if result["modified"]:
        switches = ", ".join(f"{key} = {value}" for key, value in result["modified"].items())
        notes.append(f"Differs from the {config.protocol} protocol in: {switches}.")
    out.print("\n".join(["", *notes, last_line]).rstrip(), soft_wrap=True)
