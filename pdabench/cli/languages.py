"""`pdabench inspect`, which describes a language, and `annotate`, which labels its strings."""

import json
import math
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from pdabench.cli import tables
from pdabench.cli.parsing import LANGUAGE_KEYS, CommandParser, data_keys
from pdabench.cli.task_facts import print_task_facts, task_facts
from pdabench.config.languages import UNBOUNDED
from pdabench.config.oracle import SHAPING_KEYS, default_max_length
from pdabench.config.schema import Config
from pdabench.data.export import json_lines
from pdabench.data.language import language_of
from pdabench.data.readers import in_batches, typed_lines
from pdabench.data.sampling import Population, population_of
from pdabench.data.spec import LanguageSpec
from pdabench.data.vocabulary import Tokenizer
from pdabench.errors import InputError, warn
from pdabench.formal.language import Language
from pdabench.formal.pda import Automaton
from pdabench.formal.strings import Strings
from pdabench.util.storage import replacing
from pdabench.util.text import open_bytes

_EXAMPLES = 6
_MOST_TRANSITIONS_SHOWN = 30
_PICTURES = ("svg", "pdf", "png")

# Strings are labelled in groups of this many symbols, padding included, so memory stays flat.
_SYMBOLS_AT_ONCE = 200_000


def inspect_command(arguments: Sequence[str], summary: str) -> None:
    usage = "--data.language NAME [--data.KEY VALUE]... [--draw FILE] [--json]"
    parser = CommandParser(
        "inspect",
        usage,
        summary,
        "pdabench inspect --data.file languages/majority.yaml --draw majority.svg",
    )
    parser.add_argument("--draw", metavar="FILE", help="draw the automaton, as .svg, .pdf or .png")
    parser.add_argument("--json", action="store_true", help="print JSON, with exact counts")
    keys = [
        "seed",
        "data.language",
        *SHAPING_KEYS,
        "data.arguments",
        "data.path",
        "data.min_length",
        "data.max_length",
        "model.alpha",
    ]
    parser.add_settings(
        keys, [*LANGUAGE_KEYS, "data.arguments", "data.max_length"], with_config=True
    )
    options = parser.read(arguments)
    config = parser.language_config()
    if config.data.language == "labelled" and not config.has_answers:
        raise InputError("the language `labelled` has no automaton or grammar to inspect")
    language = language_of(config.data, has_answers=config.has_answers)
    if options.draw:
        _draw(language, Path(options.draw).expanduser())
    if config.data.path and not language.answers:
        warn(f"data.path is not read: this describes the language {language.name} itself")
    facts = task_facts(language, config) if language.answers else _facts(language, config)
    if options.json:
        print(json.dumps(facts))
    elif language.answers:
        print_task_facts(facts, is_drawn=config.data.path is None)
    else:
        _print_facts(language, facts)


def _draw(language: Language, path: Path) -> None:
    if language.automaton is None:
        raise InputError(f"--draw: {language.name} has no automaton")
    if path.suffix[1:].lower() not in _PICTURES:
        raise InputError(f"--draw: {path} must end in .svg, .pdf or .png")

    from pdabench.pages.diagram import draw_automaton

    picture = draw_automaton(language.automaton, path.suffix[1:].lower())
    with replacing(path) as file:
        file.write(picture)


def _facts(language: Language, config: Config) -> dict[str, Any]:
    """Return what `--json` prints. A language that can only be sampled has no string counts."""
    data, spec = config.data, LanguageSpec.of(language, config.data)
    if data.max_length is None:
        data = data.model_copy(update={"max_length": default_max_length(None)})
    population = population_of(language, data)
    samples = population.draw(
        10 * _EXAMPLES, lambda s: s.lengths >= 0, np.random.default_rng(config.seed)
    )
    texts = dict.fromkeys(map(" ".join, samples.spell(language.alphabet) if samples else []))
    layout = spec.layout(config.model.model_copy(update={"hidden_size": None}))
    by_depth, by_length = Counter[int](), Counter[int]()
    if isinstance(population, Population):
        for depth, length in population.cells:
            count = population.sampler.counts[depth][length]
            by_depth.update({depth: count} if population.counts_depths else {})
            by_length[length] += count
    elif population.size < math.inf:
        by_length.update(population.everything().lengths.tolist())
    return {
        "language": language.name,
        "alphabet": language.alphabet,
        "states": spec.states,
        "stack_symbols": spec.stack_symbols,
        "transitions": len(language.automaton.transitions) if language.automaton else 0,
        "m": UNBOUNDED if spec.from_top else spec.slots,
        "slots": spec.slots,
        "alpha": layout.alpha,
        "state_size": layout.states,
        "slot_size": layout.slot_size,
        "hidden_size": layout.width,
        "min_length": data.min_length,
        "max_length": data.max_length,
        "strings": by_length.total() or None,
        "by_length": dict(sorted(by_length.items())),
        "by_depth": dict(sorted(by_depth.items())),
        "examples": sorted(list(texts)[:_EXAMPLES], key=len),
    }


def _print_facts(language: Language, facts: dict[str, Any]) -> None:
    sizes = f"{facts['state_size']} + {facts['slots'] or 1} × {facts['slot_size']}"
    width = f"α(|Q| + m|S|) = {facts['alpha']} × ({sizes}) = " if language.labels else ""
    lengths = f"{facts['min_length']} to {facts['max_length']}"
    count = "too many to list," if facts["strings"] is None else _count(facts["strings"])
    lines = {
        "language": facts["language"],
        "symbols": " ".join(facts["alphabet"]),
        **_labels(language, facts),
        **({"accepts": _acceptance(language.automaton)} if language.automaton else {}),
        "model width": f"{width}{facts['hidden_size']}",
        "strings": f"{count} of length {lengths}",
    }
    print("\n".join(f"{name:<12} {text}" for name, text in lines.items()))
    if language.automaton:
        _show_transitions(language.automaton)
    for heading, key in (("length", "by_length"), ("deepest stack", "by_depth")):
        counts = tables.table(heading, "strings", text_columns=0)
        for group, number in facts[key].items():
            counts.add_row(str(group), _count(number))
        if facts[key]:
            print()
            tables.console().print(counts)
    print(
        "\nexamples", *(f"  {text or '(the empty string)'}" for text in facts["examples"]), sep="\n"
    )


def _labels(language: Language, facts: dict[str, Any]) -> dict[str, str]:
    if language.labels is None:
        return {"labels": f"no states and stacks, since {language.no_labels_because}"}
    depth = "of any depth" if facts["m"] == UNBOUNDED else f"at most {facts['m']} deep"
    stack = f"{' '.join(facts['stack_symbols'])}, {depth}" if facts["m"] else "none"
    return {"states": " ".join(facts["states"]), "stack": stack}


def _acceptance(automaton: Automaton) -> str:
    conditions = automaton.accept.replace("either", "final state or empty stack").replace("_", " ")
    if top := automaton.final_top:
        conditions += f", with {automaton.stack_labels.get(top, top)} on top"
    for state, top in sorted(automaton.final_heads, key=str):
        conditions += f", or in {state}" + (f" with {top} on top" if top else "")
    return f"by {conditions}"


def _show_transitions(automaton: Automaton) -> None:
    moves = tables.table("from", "read", "pop", "to", "push", text_columns=5)
    for move in automaton.transitions[:_MOST_TRANSITIONS_SHOWN]:
        moves.add_row(
            move.source, move.read or "ε", " ".join(move.pop), move.target, " ".join(move.push)
        )
    print()
    tables.console().print(moves)
    if (hidden := len(automaton.transitions) - _MOST_TRANSITIONS_SHOWN) > 0:
        print(f"and {hidden:,} more transitions")


def _count(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"{Decimal(count):.3e}"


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
        data_keys("path", "extra_path", "lookahead", "score_padding"),
        LANGUAGE_KEYS,
        with_config=True,
    )
    options = parser.read(arguments)
    language = language_of(parser.language_config().data)
    language.annotation(Strings.blank(0, 0))  # Fail before waiting for input.
    tokenizer = Tokenizer(language)

    piped = options.file in (None, "-")
    name = "standard input" if piped else options.file
    with nullcontext(sys.stdin.buffer) if piped else open_bytes(Path(options.file)) as stream:
        lines = typed_lines(stream, name, language.symbol_codes)
        rows = (
            tokenizer.encode(line.words, f"{name}:{line.number}", not line.is_whole)
            for line in lines
        )
        for group in in_batches(rows, 1 if stream.isatty() else _SYMBOLS_AT_ONCE):
            records = json_lines(language, Strings.from_lists(group))
            sys.stdout.writelines(
                records if options.json else (_annotation_table(json.loads(r)) for r in records)
            )


def _annotation_table(record: dict[str, Any]) -> str:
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
