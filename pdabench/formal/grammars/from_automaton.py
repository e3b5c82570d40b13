"""The grammar of a nondeterministic pushdown automaton."""

from pdabench.errors import InputError
from pdabench.formal.derivations import EMPTY, NOTHING, Derivations
from pdabench.formal.engine import why_empty
from pdabench.formal.grammars.grammar import Grammar
from pdabench.formal.grammars.rules import Production, Symbol, starting_with
from pdabench.formal.normal_form import NormalForm
from pdabench.formal.pda import Automaton
from pdabench.formal.strings import NO_SYMBOL

MAX_NODES = 50_000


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
