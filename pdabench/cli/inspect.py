"""`pdabench inspect`"""

import json
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from pdabench.cli import tables
from pdabench.cli.parsing import Parser
from pdabench.config.schema import Config
from pdabench.data.language import language_of
from pdabench.data.sampling import Population
from pdabench.errors import InputError
from pdabench.formal.language import PDALanguage
from pdabench.storage import replacing
from pdabench.tasks.oracle.config import SHAPING_KEYS, default_max_length
from pdabench.tasks.oracle.spec import LanguageSpec

_EXAMPLES = 6
_MOST_TRANSITIONS_SHOWN = 30
_PICTURES = ("svg", "pdf", "png")


def run(arguments: Sequence[str], summary: str) -> None:
    usage = "--data.language NAME [--data.KEY VALUE]... [--draw FILE] [--json]"
    parser = Parser("inspect", usage, summary)
    parser.add_argument("--draw", metavar="FILE", help="draw the automaton, as .svg, .pdf or .png")
    parser.add_argument("--json", action="store_true", help="print JSON, with exact counts")
    keys = [
        "seed",
        "data.language",
        *SHAPING_KEYS,
        "data.min_length",
        "data.max_length",
        "model.alpha",
    ]
    parser.add_settings(keys, with_config=True)
    options = parser.read(arguments)
    config = parser.language_config()
    language = language_of(config.data)
    if options.draw:
        _draw(language, Path(options.draw))
    facts = _facts(language, config)
    if options.json:
        print(json.dumps(facts))
    else:
        _show(language, facts)


def _draw(language: PDALanguage, path: Path) -> None:
    if path.suffix[1:].lower() not in _PICTURES:
        raise InputError(f"--draw: {path} must end in .svg, .pdf or .png")

    from pdabench.report.diagram import draw_automaton

    picture = draw_automaton(language.automaton, path.suffix[1:].lower())
    with replacing(path) as file:
        file.write(picture)


def _facts(language: PDALanguage, config: Config) -> dict[str, Any]:
    automaton, data = language.automaton, config.data
    if data.max_length is None:
        data = data.model_copy(update={"max_length": default_max_length(None)})
    population = Population(language, data)
    by_depth, by_length = Counter[int](), Counter[int]()
    for (depth, length), count in population.cells.items():
        by_depth[depth] += count
        by_length[length] += count
    drawn = population.draw(
        10 * _EXAMPLES, lambda s: s.lengths >= 0, np.random.default_rng(config.seed)
    )
    texts = dict.fromkeys(map(" ".join, drawn.spell(automaton.alphabet) if drawn else []))
    by_alpha = config.model.model_copy(update={"hidden_size": None})
    layout = LanguageSpec.of(language, data).layout(by_alpha)
    return {
        "language": language.name,
        "alphabet": automaton.alphabet,
        "states": automaton.state_labels,
        "stack_symbols": automaton.slot_labels,
        "transitions": len(automaton.transitions),
        "m": automaton.slots,
        "alpha": layout.alpha,
        "state_size": layout.states,
        "slot_size": layout.slot_size,
        "hidden_size": layout.width,
        "min_length": data.min_length,
        "max_length": data.max_length,
        "strings": population.size,
        "by_length": dict(sorted(by_length.items())),
        "by_depth": dict(sorted(by_depth.items())),
        "examples": sorted(list(texts)[:_EXAMPLES], key=len),
    }


def _show(language: PDALanguage, facts: dict[str, Any]) -> None:
    out, automaton = tables.console(), language.automaton
    width = f"{facts['alpha']} × ({facts['state_size']} + {facts['m'] or 1} × {facts['slot_size']})"
    stack = (
        f"{' '.join(facts['stack_symbols'])}, at most {facts['m']} deep" if facts["m"] else "none"
    )
    ways = automaton.accept.replace("either", "final state or empty stack").replace("_", " ")
    if top := automaton.final_top:
        ways += f", with {automaton.stack_labels.get(top, top)} on top"
    lengths = f"{facts['min_length']} to {facts['max_length']}"
    lines = {
        "language": facts["language"],
        "symbols": " ".join(facts["alphabet"]),
        "states": " ".join(facts["states"]),
        "stack": stack,
        "accepts": f"by {ways}",
        "model width": f"α(|Q| + m|S|) = {width} = {facts['hidden_size']}",
        "strings": f"{_count(facts['strings'])} of length {lengths}",
    }
    print("\n".join(f"{name:<12} {text}" for name, text in lines.items()))

    moves = tables.table("from", "read", "pop", "to", "push", text_columns=5)
    for move in automaton.transitions[:_MOST_TRANSITIONS_SHOWN]:
        moves.add_row(
            move.source, move.read or "ε", " ".join(move.pop), move.target, " ".join(move.push)
        )
    print()
    out.print(moves)
    if (hidden := facts["transitions"] - _MOST_TRANSITIONS_SHOWN) > 0:
        print(f"and {hidden:,} more transitions")
    for heading, key in (("length", "by_length"), ("deepest stack", "by_depth")):
        counts = tables.table(heading, "strings", text_columns=0)
        for group, count in facts[key].items():
            counts.add_row(str(group), _count(count))
        print()
        out.print(counts)
    print(
        "\nexamples", *(f"  {text or '(the empty string)'}" for text in facts["examples"]), sep="\n"
    )


def _count(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"{Decimal(count):.3e}"
