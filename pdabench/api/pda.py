"""The public `PDA`. Import it as `pdabench.PDA`."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pdabench.config.languages import UNBOUNDED
from pdabench.config.shipped import find_file
from pdabench.data.export import json_lines
from pdabench.data.vocabulary import Tokenizer
from pdabench.errors import InputError, suggest
from pdabench.formal.files.automata_lib import machine_from_automata_lib
from pdabench.formal.files.loader import read_language
from pdabench.formal.files.machine import EPSILONS, Machine, check_states
from pdabench.formal.files.yaml_format import yaml_of
from pdabench.formal.language import Language
from pdabench.formal.pda import ACCEPTANCES, Acceptance, Transition
from pdabench.formal.strings import Strings
from pdabench.util.storage import write_text

Symbols = str | Sequence[str]
"""A list of symbols, or a text with spaces between them."""


class PDA:
    """A pushdown automaton. A nondeterministic one provides no state or stack labels.

    Args:
        transitions: Tuples of (state, read, pop, next state, push). `read` is None or "" for an
            ε-move. The leftmost symbol of `pop` and of `push` is the top.
        start: The initial state.
        final: The accepting states.
        m: The maximum stack depth, or "unbounded".
        bottom: The marker that the stack starts with.
        accept: `final_state`, `empty_stack` or `either`. By default a machine with no final state
            accepts by empty stack.
    """

    def __init__(
        self,
        transitions: Iterable[tuple[str, str | None, Symbols, str, Symbols]],
        start: str,
        final: Iterable[str] = (),
        *,
        m: int | str = 5,
        bottom: str = "Z",
        accept: Acceptance | None = None,
    ) -> None:
        moves = tuple(_transition(row, number) for number, row in enumerate(transitions, start=1))
        finals = [final] if isinstance(final, str) else list(final)
        check_states([start], moves, "start")
        check_states(finals, moves, "final")
        machine = Machine(transitions=moves, initial=start, final=frozenset(finals), bottom=bottom)
        self._set_language(_language_of(machine, m, accept))

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        m: int | str = 5,
        bottom: str | None = None,
        accept: Acceptance | None = None,
    ) -> "PDA":
        """Read an automaton or a grammar, in any format that `data.file` takes."""
        file = find_file(os.fspath(path), "languages", "path")
        language = read_language(file, _checked_m(m, accept), bottom, accept, m != UNBOUNDED)
        return cls.__new__(cls)._set_language(language)

    @classmethod
    def from_automata_lib(cls, automaton: Any, *, m: int | str = 5) -> "PDA":
        """Convert a DPDA, NPDA, DFA or NFA of the package automata-lib."""
        machine = machine_from_automata_lib(automaton)
        return cls.__new__(cls)._set_language(_language_of(machine, m, None))

    def accepts(self, string: Symbols) -> bool:
        """Return whether a string, as a list of symbols or as text, is in the language."""
        return bool(self._language.accepts(self._encode(string))[0])

    def annotate(self, string: Symbols) -> dict[str, Any]:
        """Return a string's states, stacks and valid next symbols, as `annotate --json` does."""
        return json.loads(next(json_lines(self._language, self._encode(string))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a YAML file for `data.file`. The stack bound is not saved, so set `data.m`."""
        if (automaton := self._language.automaton) is None or automaton.stack_labels:
            raise InputError("a grammar's machine has no YAML form. Give data.file the grammar.")
        write_text(Path(path), yaml_of(automaton))

    def _set_language(self, language: Language) -> "PDA":
        self._language, self._tokenizer = language, Tokenizer(language)
        return self

    def _encode(self, string: Symbols) -> Strings:
        words = string.split() if isinstance(string, str) else map(str, string)
        symbols = [w for w in words if w not in EPSILONS or w in self._language.symbol_codes]
        return Strings.from_lists([self._tokenizer.encode(symbols, "the string")])


def _symbols(value: Symbols | None) -> tuple[str, ...]:
    words = value.split() if isinstance(value, str) else value or ()
    return tuple(str(word) for word in words if word not in EPSILONS)


def _transition(row: Sequence[Any], number: int) -> Transition:
    if len(row) != 5:
        raise InputError(
            f"transition {number}: expected (state, read, pop, next state, push), not {row!r}"
        )
    source, read, pop, target, push = row
    symbol = None if read is None or read in EPSILONS else str(read)
    return Transition(source, symbol, _symbols(pop), target, _symbols(push), f"transition {number}")


def _language_of(machine: Machine, m: int | str, accept: Acceptance | None) -> Language:
    automaton = machine.automaton(_checked_m(m, accept), None, accept, is_bounded=m != UNBOUNDED)
    return machine.language("this PDA", automaton)


def _checked_m(m: int | str, accept: str | None) -> int:
    """Validate `m` and `accept`, and return `m` as an integer (1 if it is unbounded)."""
    m = 1 if m == UNBOUNDED else m
    if type(m) is not int or not 1 <= m <= 1_000:
        raise InputError(f"m: must be a whole number from 1 to 1,000, or unbounded, not {m!r}")
    if accept not in (None, *ACCEPTANCES):
        raise InputError(f"accept: {accept!r} is not valid. {suggest(accept, ACCEPTANCES)}")
    return m
