"""Reads a grammar in BNF. The first rule's left side is the start symbol."""

from dataclasses import replace
from itertools import islice

from pdabench.errors import InputError, suggest
from pdabench.formal.files.bnf_doubts import doubts
from pdabench.formal.files.bnf_words import Alternative, Word, alternatives_of, unglued
from pdabench.formal.files.machine import EPSILONS, MAX_SYMBOLS_IN_A_MOVE, check_limit
from pdabench.formal.grammars.rules import Production, Symbol

MAX_RULES = 300

_EPSILON_WORDS = ("epsilon", "eps", "lambda", "%empty", "\\epsilon", "\\lambda", "ɛ", "𝜀", "𝜖")


def read_productions(text: str, is_gbnf: bool = False) -> list[Production]:
    alternatives = list(islice(alternatives_of(text), MAX_RULES + 1))
    check_limit(len(alternatives), MAX_RULES, "rules or more")
    if not alternatives:
        raise InputError('no rules. A rule looks like: <list> ::= <list> "," "x" | "x"')
    # What no reading can make sense of is refused first, with the plainer cause.
    _productions(alternatives)
    as_meant = _as_meant(alternatives, is_gbnf)
    if doubt := next(doubts(as_meant, text), None):
        raise InputError(doubt)
    return _productions(as_meant)


def _as_meant(alternatives: list[Alternative], is_gbnf: bool) -> list[Alternative]:
    """Cut `<name>` out of longer words, read `epsilon` as ε, and start at GBNF's `root`."""
    defined = {alternative.left for alternative in alternatives}
    meant = []
    for alternative in alternatives:
        words = [piece for word in alternative.words for piece in unglued(word, defined)]
        if len(words) == 1 and words[0].kind == "bare" and words[0].text not in defined:
            words = [] if words[0].text.lower() in _EPSILON_WORDS else words
        meant.append(replace(alternative, words=words))
    if is_gbnf and meant[0].left != "root":
        meant.sort(key=lambda alternative: alternative.left != "root")
    return meant


def _productions(alternatives: list[Alternative]) -> list[Production]:
    defined = dict.fromkeys(alternative.left for alternative in alternatives)
    # Where a file marks its symbols, an unmarked one is a slip or EBNF, and no terminal.
    marks_terminals = any(word.kind == "quoted" for one in alternatives for word in one.words)
    productions = []
    for alternative in alternatives:
        right, line, words = [], alternative.line, alternative.words
        for word, following in zip(words, [*words[1:], None], strict=False):
            if word.kind != "name" and word.text in EPSILONS:
                continue
            is_terminal = word.kind != "name" and not (word.kind == "bare" and word.text in defined)
            if word.kind == "bare" and is_terminal:
                if marks_terminals or _is_repetition(word, following):
                    raise InputError(
                        f"line {line}: {word.text} is neither a rule nor in quotes. EBNF's "
                        "* + ? ( ) [ ] are not read: write them as recursive rules."
                    )
            elif not is_terminal and word.text not in defined:
                raise InputError(
                    f"line {line}: <{word.text}> has no rule. {suggest(word.text, defined)}"
                )
            right.append(Symbol(word.text, is_terminal))
        check_limit(len(right) + 1, MAX_SYMBOLS_IN_A_MOVE, f"symbols in the rule at line {line}")
        productions.append(Production(alternative.left, tuple(right), line))
    return list(dict.fromkeys(productions))


def _is_repetition(word: Word, following: Word | None) -> bool:
    """Return whether a sign repeats what is before it, as in `<digit>+` but not `<term>+<term>`."""
    is_infix = following is not None and following.kind == "name" and following.is_attached
    return word.is_attached and word.text in ("*", "+", "?") and not is_infix
