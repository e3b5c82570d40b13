"""Turns a grammar into a shift-reduce machine, with LALR(1) tables from Lark.

The stack holds the parser's states, each labelled with the grammar symbol that leads to it. A
`<reduce>` token in the input stands for each reduction, so the machine needs no lookahead.
"""

from dataclasses import dataclass, field
from typing import Any

from lark.common import ParserConf
from lark.grammar import NonTerminal, Rule, Terminal
from lark.parsers.lalr_analysis import LALR_Analyzer

from pdabench.errors import InputError
from pdabench.formal.builtin.scan import REDUCE
from pdabench.formal.files.machine import MAX_SYMBOLS, Machine, check_limit
from pdabench.formal.grammars.rules import Production, Symbol
from pdabench.formal.pda import Transition, unique

_END = Symbol("", True)


class ConflictError(InputError):
    """The grammar is not LALR(1)."""


@dataclass
class _State:
    """A state of the LALR(1) parser."""

    label: str
    goes_to: dict[Symbol, int] = field(default_factory=dict)
    reduces_by: dict[Symbol, Production] = field(default_factory=dict)
    """The rule by which it reduces before each lookahead."""
    tokens: dict[Production, str] = field(default_factory=dict)
    """The token that stands for each of those reductions."""


class _Analyzer(LALR_Analyzer):
    """Lark's analyzer with a limit on states, since a small grammar can have exponentially many."""

    def expand_rule(self, *arguments: Any, **options: Any) -> Any:
        check_limit(len(getattr(self, "lr0_itemsets", ())), MAX_SYMBOLS, "parser states or more")
        return super().expand_rule(*arguments, **options)


def machine_from_grammar(productions: list[Production]) -> Machine:
    """Return the grammar's shift-reduce machine, or raise `ConflictError`."""
    terminals = unique(s.text for p in productions for s in p.right if s.is_terminal)
    if reserved := [text for text in terminals if text.startswith(REDUCE[:-1])]:
        raise InputError(f"the terminal {reserved[0]} is the name of a reduction. Rename it.")
    states = _parser_states(productions)
    names = [f"{state.label}.{number}" for number, state in enumerate(states)]
    transitions = []
    for number, state in enumerate(states):
        below = names[number]
        for symbol, above in state.goes_to.items():
            pushed = (names[above], below)
            if symbol.is_terminal:
                transitions.append(Transition("q0", symbol.text, (below,), "q0", pushed))
                continue
            for production in productions:
                if production.left != symbol.text:
                    continue
                # A reduction pops the states that the rule's right side led through.
                path = [number]
                for part in production.right:
                    path.append(states[path[-1]].goes_to[part])
                if token := states[path[-1]].tokens.get(production):
                    popped = tuple(names[step] for step in reversed(path))
                    transitions.append(Transition("q0", token, popped, "q0", pushed))
    reductions = sorted(
        {token for state in states for token in state.tokens.values()}, reverse=True
    )
    return Machine(
        transitions=tuple(transitions),
        initial="q0",
        final=frozenset(["q0"]),
        final_top=names[states[0].goes_to[Symbol(productions[0].left, False)]],
        alphabet=(*terminals, *reductions),
        bottom=names[0],
        stack_labels={name: state.label for name, state in zip(names, states, strict=True)},
        complete=lambda words: words if set(words) & set(reductions) else _parse(states, words),
    )


def _parser_states(productions: list[Production]) -> list[_State]:
    """Return the LALR(1) states, of which the first is the start."""
    # Lark sees numbers, so that no name of the user's can collide with one of its own.
    symbols = [Symbol(production.left, False) for production in productions]
    symbols += [symbol for production in productions for symbol in production.right]
    to_lark: dict[Symbol, Any] = {
        s: (Terminal if s.is_terminal else NonTerminal)(f"s{n}")
        for n, s in enumerate(dict.fromkeys(symbols))
    }
    from_lark = {converted.name: symbol for symbol, converted in to_lark.items()} | {"$END": _END}
    rules = {
        Rule(to_lark[Symbol(p.left, False)], [to_lark[s] for s in p.right]): p for p in productions
    }
    analyzer = _Analyzer(ParserConf(list(rules), {}, ["s0"]))
    analyzer.compute_lr0_states()
    analyzer.compute_reads_relations()
    analyzer.compute_includes_lookback()
    analyzer.compute_lookaheads()

    # Numbered breadth first in the grammar's own order: Lark's sets have no stable one.
    itemsets, states = [analyzer.lr0_start_states["s0"]], [_State("⊥")]
    for itemset, state in zip(itemsets, states, strict=True):
        for symbol in to_lark:
            if (following := itemset.transitions.get(to_lark[symbol])) is not None:
                if following not in itemsets:
                    itemsets.append(following)
                    clashes = not symbol.is_terminal and Symbol(symbol.text, True) in to_lark
                    states.append(_State(str(symbol) if clashes else symbol.text))
                state.goes_to[symbol] = itemsets.index(following)
        for lookahead, candidates in sorted(
            itemset.lookaheads.items(), key=lambda item: item[0].name
        ):
            reducing = sorted((rules[rule] for rule in candidates), key=productions.index)
            shifting = [
                rules[i.rule] for i in itemset.closure if not i.is_satisfied and i.next == lookahead
            ]
            accepts = lookahead.name == "$END" and any(
                i.rule not in rules and i.is_satisfied for i in itemset.kernel
            )
            if reducing and (reducing[1:] or shifting or accepts):
                raise _conflict(
                    from_lark[lookahead.name], reducing, sorted(shifting, key=productions.index)
                )
            if reducing:
                state.reduces_by[from_lark[lookahead.name]] = reducing[0]
        # Where only the lookahead tells two reductions apart, each needs a token of its own.
        for order, production in enumerate(
            sorted(set(state.reduces_by.values()), key=productions.index)
        ):
            state.tokens[production] = f"{REDUCE[:-1]}{order + 1}>" if order else REDUCE
    return states


def _conflict(
    lookahead: Symbol, reducing: list[Production], shifting: list[Production]
) -> ConflictError:
    conflict_type = "shift/reduce" if shifting else "reduce/reduce"
    choices = [f"reduce by {p}" for p in reducing] + [f"shift in {p}" for p in shifting[:2]]
    if len(choices) == 1:
        choices.append("accept")
    where = "at the end" if lookahead == _END else f"before {lookahead}"
    return ConflictError(
        f"a {conflict_type} conflict: {where}, the parser could {', or '.join(choices)}"
    )


def _parse(states: list[_State], words: list[str]) -> list[str]:
    """Insert the `<reduce>` tokens. The words from the first parse error on are left unchanged."""
    stack, symbols = [0], []
    for position, lookahead in enumerate([*(Symbol(word, True) for word in words), _END]):
        while (production := states[stack[-1]].reduces_by.get(lookahead)) is not None:
            symbols.append(states[stack[-1]].tokens[production])
            del stack[len(stack) - len(production.right) :]
            stack.append(states[stack[-1]].goes_to[Symbol(production.left, False)])
        if (following := states[stack[-1]].goes_to.get(lookahead)) is None:
            return symbols + words[position:]
        stack.append(following)
        symbols.append(lookahead.text)
    raise AssertionError("the end is never shifted")
