"""The paragraph of method that a paper can use, and the sources that it should cite."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

from pdabench.analysis.cells import Cell
from pdabench.config.backbones import mixers_in
from pdabench.config.schema import Config
from pdabench.experiments.cell_plan import CellPlan
from pdabench.experiments.search import MOST_WIDENINGS
from pdabench.experiments.suite import Suite
from pdabench.pages.suite import captions
from pdabench.wording import listed

_OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW"}
_SOURCES = {
    **dict.fromkeys(
        ("dyck", "anbn", "wcwr", "parity", "transformer_decoder", "transformer_encoder"), "shi2022"
    ),
    **dict.fromkeys(("arithmetic", "bracket_arithmetic"), "deletang2023"),
    **dict.fromkeys(("flare/parity", "flare/even-pairs", "flare/cycle-navigation"), "deletang2023"),
    **dict.fromkeys(("transformer", "attention"), "vaswani2017"),
    **dict.fromkeys(("slstm", "mlstm"), "beck2024"),
    **dict.fromkeys(("cfl", "stack_attention"), "dusell2024"),
    "scan": "lake2018 shi2022",
    "group": "merrill2024",
    "flare": "butoi2025",
    "lstm": "hochreiter1997",
    "gru": "cho2014",
    "stack_rnn": "joulin2015",
    "mamba2": "dao2024",
    "deltanet": "yang2024 grazzi2024",
    "deltaproduct": "siems2025",
}


def method_paragraph(suite: Suite, plans: Sequence[CellPlan], cells: Sequence[Cell]) -> str:
    """Describe how the rows were made. Where the `plans` differ, it names each value."""

    def either(read: Callable[[CellPlan], str]) -> str:
        return " or ".join(dict.fromkeys(map(read, plans)))

    languages = listed(list(dict.fromkeys(cell.language for cell in cells)))
    budget = either(lambda plan: f"{plan.config.model.parameters:,}")
    optimizer = either(lambda plan: _OPTIMIZERS[plan.config.model.optimizer])
    batch = either(lambda plan: str(plan.config.data.batch_size))
    depths = either(lambda plan: listed(list(map(str, plan.method.layers))))
    layers = "1 layer" if depths == "1" else f"{depths} layers"
    rates = either(lambda plan: listed([f"{rate:g}" for rate in plan.method.rates]))
    longer = captions.on_longer_strings(cells)
    sentences = [
        f"We used t{captions.suite_in_words(suite)[1:]}, on {languages}.",
        f"Each model had about {budget} trained parameters, and was trained with {optimizer} on",
        f"batches of {batch} strings of {captions.lengths_in_words(cells, 'same')}.",
        *dict.fromkeys(_schedule_in_words(plan.config, cells) for plan in plans),
        f"For each backbone and language we tried {layers} at the learning rates",
        f"{rates}, with up to {MOST_WIDENINGS} further rates while the best lay at an edge.",
        "The search ran on a seed that was not scored, and picked on validation alone: by reaching",
        "the target, and then on strings of up to twice the length.",
        f"We report {captions.metrics_in_words(cells)} as the mean over",
        f"{captions.seeds_in_words(cells)}{f', {longer}' * bool(longer)}.",
        "A lead is by an exact rank-sum test over the seeds, at 5% for each language and test",
        "after Holm's weighted correction.",
        captions.changes_in_words(cells),
    ]
    return " ".join(filter(None, sentences))


def _schedule_in_words(config: Config, cells: Sequence[Cell]) -> str:
    model, limit = config.model, captions.limit_in_words(cells)
    if model.stop_at is None:
        return f"It trained for up to {limit}, under the schedule {model.schedule}."
    goes_on = " A run that reached it went on while longer validation strings still improved."
    return (
        f"It trained at a constant rate until its validation score reached {model.stop_at:g}, or "
        f"else for {limit}.{goes_on * bool(model.long_patience)} The rate then fell to 0 over a "
        "sixth as many steps again."
    )


def provenance_in_words(provenance: Mapping[str, Any]) -> str:
    commit = f" at commit {provenance['commit'][:10]}" if provenance["commit"] else ""
    code = f"pdabench {provenance['version']}{commit}{', modified' * bool(provenance['modified'])}"
    libraries = f"Python {provenance['python']} and torch {provenance['torch']}"
    return f"Made with {code}, {libraries}, on {provenance['device']}."


def bibliography(suite: Suite, plans: Sequence[CellPlan], cells: Sequence[Cell]) -> str:
    """Return BibTeX for pdabench, and for the languages and backbones in these cells."""
    text = (files("pdabench.pages.suite") / "sources.bib").read_text(encoding="utf-8")
    entries = {
        match[1]: match[0] for match in re.finditer(r"@\w+\{(\w+),.*?\n\}\n", text, re.DOTALL)
    }
    keys = " ".join(_SOURCES.get(name, "") for name in _names_used(suite, plans, cells)).split()
    return "\n".join(entries[key] for key in dict.fromkeys(["pdabench", *keys]))


def _names_used(suite: Suite, plans: Sequence[CellPlan], cells: Sequence[Cell]) -> Iterator[str]:
    for plan in plans:
        yield from (plan.config.data.language, plan.config.data.language.partition("/")[0])
    for cell in cells:
        backbone = suite.backbones.get(cell.backbone, {}).get("model.backbone", cell.backbone)
        yield from mixers_in(backbone) or [backbone]
