"""The language of a grammar: acceptance, valid next symbols, probabilities and sampling."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from pdabench.errors import InputError
from pdabench.formal.derivations import EMPTY, NOTHING, Derivations
from pdabench.formal.engine import why_empty
from pdabench.formal.grammars import chart
from pdabench.formal.grammars.binary import START, BinaryGrammar, binary_grammar
from pdabench.formal.grammars.chart import LengthTables
from pdabench.formal.grammars.rules import Production, Symbol, starting_with, useful
from pdabench.formal.language import Distribution, Language
from pdabench.formal.normal_form import NormalForm
from pdabench.formal.pda import Automaton, unique
from pdabench.formal.strings import NO_SYMBOL, Array, Strings, Trace

MAX_CELLS = 100_000_000
"""The most cells in the chart of one string."""
MAX_STEPS = 1e12
"""The most steps that parsing all the strings of a data set may take."""
MAX_NODES = 50_000
"""The most nonterminals in the grammar of a nondeterministic automaton."""
_CELLS_AT_ONCE = 8_000_000

Pass = Callable[[BinaryGrammar, Array, DTypeLike], Array]


class Grammar(Distribution):
    """A context-free grammar, which parses strings and draws them.

    A PCFG draws by its probabilities. Without any, all derivations of a length are equally likely.
    """

    def __init__(
        self,
        productions: Sequence[Production],
        alphabet: Sequence[str] = (),
        must_end: bool = False,
    ) -> None:
        """With `must_end`, probabilities are conditioned on the derivation terminating."""
        self._must_end = must_end
        self.is_weighted = productions[0].probability is not None
        terminals = (symbol.text for p in productions for symbol in p.right if symbol.is_terminal)
        self.alphabet = tuple(alphabet) or unique(terminals)
        start, codes = productions[0].left, {text: code for code, text in enumerate(self.alphabet)}
        if not (rules := useful(productions)):
            raise InputError(f"the language is empty: <{start}> never ends in terminals alone")
        if not codes:
            raise InputError("the grammar has no terminal")
        self._possible = binary_grammar(rules, start, codes, is_boolean=True)
        self._weighted = (
            binary_grammar(rules, start, codes, is_boolean=False)
            if self.is_weighted
            else replace(self._possible, is_boolean=False)
        )
        self._tables: LengthTables | None = None

    @property
    def finite_share(self) -> float:
        """The probability that a derivation terminates."""
        return float(self._weighted.mass[START] + self._weighted.empty) if self.is_weighted else 1

    # Parsing

    def accepts(self, strings: Strings) -> Array:
        accepted = np.zeros(len(strings), bool)
        for rows, tokens in self._batches(strings):
            accepted[rows] = chart.string_weights(self._possible, tokens, np.float32) > 0
        return accepted

    def run(self, strings: Strings) -> Trace:
        classes = len(self.alphabet) + 1
        packed = np.zeros(((strings.lengths + 1).sum(), -(-classes // 8)), np.uint8)
        for entries, is_position, tokens in self._positions(strings):
            allowed = chart.next_weights(self._possible, tokens, np.float32)[is_position] > 0
            packed[entries] = np.packbits(allowed, axis=1)
        distinct, masks = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
        bits = distinct.view(np.uint8).reshape(-1, packed.shape[1])
        table = np.unpackbits(bits, axis=1, count=classes).astype(bool)
        return Trace.without_labels(strings, masks, table)

    def log_probabilities(self, strings: Strings) -> Array:
        """Return each string's log-probability under the PCFG, in nats."""
        return self._log_weights(strings) - (np.log(self.finite_share) if self._must_end else 0)

    def _log_weights(self, strings: Strings) -> Array:
        """Return each string's log-weight. With no probabilities, it counts derivations."""
        logs = np.zeros(len(strings))
        for rows, tokens in self._batches(strings):
            with np.errstate(divide="ignore"):
                logs[rows] = np.log(self._weights(chart.string_weights, tokens))
        return logs

    def next_probabilities(self, strings: Strings) -> Array:
        """Return (all positions, symbols + 1). A row after a forbidden symbol is 0."""
        table = np.zeros(((strings.lengths + 1).sum(), len(self.alphabet) + 1))
        for entries, is_position, tokens in self._positions(strings):
            weights = self._weights(chart.next_weights, tokens)[is_position]
            totals = weights.sum(axis=1, keepdims=True)
            table[entries] = weights / np.where(totals > 0, totals, 1)
        return table

    def _weights(self, run: Pass, tokens: Array) -> Array:
        """Run a chart pass in float64, and again in long double if it underflows or overflows."""
        possible = None
        for dtype in (np.float64, np.longdouble):
            with np.errstate(over="ignore", invalid="ignore"):
                weights = run(self._weighted, tokens, dtype)
            is_in_range = np.isfinite(weights) & (weights > np.finfo(dtype).tiny * 1e20)
            if is_in_range.all():
                return weights
            possible = run(self._possible, tokens, np.float32) > 0 if possible is None else possible
            if is_in_range[possible].all():
                return np.where(possible, weights, 0)
        raise InputError(f"a string of {tokens.shape[1]:,} symbols is too unlikely to be weighed")

    def _batches(self, strings: Strings) -> Iterator[tuple[Array, Array]]:
        """Yield batches of strings of similar length, as row indices and tokens."""
        order = np.argsort(-strings.lengths, kind="stable")
        while len(order):
            length = int(strings.lengths[order[0]])
            self._check_length(length)
            size = max(1, _CELLS_AT_ONCE // chart.cells_for(self._possible, length))
            # Short strings would pay for the padding of a much longer one.
            size = int(np.count_nonzero(strings.lengths[order[:size]] >= 0.8 * length - 2))
            yield order[:size], strings.tokens[order[:size], :length]
            order = order[size:]

    def _positions(self, strings: Strings) -> Iterator[tuple[Array, Array, Array]]:
        """Yield each batch's entries in a `Trace`, its mask of real positions, and its tokens."""
        starts = strings.starts
        for rows, tokens in self._batches(strings):
            steps = np.arange(tokens.shape[1] + 1)
            is_position = steps <= strings.lengths[rows, None]
            yield (starts[rows, None] + steps)[is_position], is_position, tokens

    def _check_length(self, length: int) -> None:
        if (cells := chart.cells_for(self._possible, length)) > MAX_CELLS:
            raise InputError(
                f"a string of {length:,} symbols is too long to parse by this grammar: its chart "
                f"has {cells:,} cells, and the limit is {MAX_CELLS:,}"
            )

    # Sampling

    def check_cost(self, count: int, lengths: Array) -> None:
        self._check_length(int(lengths.max()))
        if (steps := count * chart.steps_for(self._possible, lengths).mean()) > MAX_STEPS:
            raise InputError(
                f"parsing {count:,} strings of up to {lengths.max():,} symbols by this grammar "
                f"takes {steps:.0e} steps, and the limit is {MAX_STEPS:.0e}. Lower "
                "data.max_length, data.train_size or data.test_size."
            )

    def has_strings(self, longest: int) -> Array:
        self._check_length(longest)
        return np.isfinite(self._tables_to(longest).of_start[: longest + 1])

    def draw(self, lengths: Array, rng: np.random.Generator) -> Strings:
        return self._tables_to(int(lengths.max(initial=0))).draw(lengths, rng)

    def log_probabilities_given_length(self, strings: Strings) -> Array:
        return self._log_weights(strings) - self._tables_to(strings.width).of_start[strings.lengths]

    def _tables_to(self, longest: int) -> LengthTables:
        if self._tables is None or len(self._tables.of_start) <= longest:
            self._tables = LengthTables(self._weighted, longest)
        return self._tables


@dataclass(frozen=True, kw_only=True)
class GrammarLanguage(Language):
    """The language of a grammar. It has no state and stack labels."""

    grammar: Grammar

    @classmethod
    def of(
        cls, name: str, grammar: Grammar, cause: str, automaton: Automaton | None = None
    ) -> "GrammarLanguage":
        """Return a grammar's language. `cause` says why it has no state and stack labels."""
        return cls(
            name=name,
            distribution=grammar,
            pcfg=grammar if grammar.is_weighted else None,
            no_labels_because=cause,
            grammar=grammar,
            automaton=automaton,
        )

    @property
    def alphabet(self) -> tuple[str, ...]:
        return self.grammar.alphabet

    def accepts(self, strings: Strings) -> Array:
        return self.grammar.accepts(strings)

    def run(self, strings: Strings) -> Trace:
        return self.grammar.run(strings)


def grammar_of(automaton: Automaton) -> Grammar:
    """Return the grammar of an automaton's language, with no bound on its stack."""
    spans = Derivations(NormalForm(automaton), None, MAX_NODES)
    if (root := spans.roots[0]) == NOTHING:
        raise InputError(f"the language is empty: {why_empty(automaton)}")

    def named(*nodes: int) -> tuple[Symbol, ...]:
        return tuple(Symbol(str(node), False) for node in nodes if node != EMPTY)

    productions = [Production(str(node), named(*pair)) for node, pair in spans.pairs.items()]
    for node, options in enumerate(spans.options):
        for code, rest in options:
            read = () if code == NO_SYMBOL else (Symbol(automaton.alphabet[code], True),)
            productions.append(Production(str(node), (*read, *named(rest))))
    return Grammar(starting_with(str(root), productions), automaton.alphabet)
