"""NLTK's grammars, with or without probabilities, through its own reader."""

import re

from nltk.grammar import Nonterminal, read_grammar, standard_nonterm_parser

from pdabench.errors import InputError
from pdabench.formal.files.grammar_checks import normalised, terminal
from pdabench.formal.grammars.rules import Production, Symbol, starting_with

_QUOTED = "'[^']*'|\"[^\"]*\""
_TREEBANK_TAG = re.compile(r"(\w+\$|-[A-Z]+-|[,.:$]|``)(\s+|$|(?=->))")
_MENDED = re.compile(rf"({_QUOTED})|(#.*)|(→)|\[\s*([\d.]+(?:[eE]-?\d+)?)\s*\]")


def productions_from_nltk(text: str) -> list[Production]:
    """Return the rules of a CFG or a PCFG, with those of the start symbol first."""
    lines = _lines_for_nltk(text)
    is_weighted = any(re.search(r"\[[\d.]+\]", re.sub(_QUOTED, "", line)) for line in lines)
    _refuse_what_nltk_misreads(lines, is_weighted)
    try:
        start, rules = read_grammar(lines, _nonterminal, probabilistic=is_weighted)
    except ValueError as error:
        place, _, cause = str(error).removeprefix("Unable to parse ").rpartition("\n")
        problem = ": ".join(filter(None, [place[:100], cause[:100].rstrip("!")]))
        raise InputError(f"{problem}. A rule in NLTK's notation is: S -> NP 'word' | VP") from None
    heads = (re.split(r"\s|->", line, maxsplit=1)[0] for line in lines)
    first_lines = {head: number for number, head in reversed(list(enumerate(heads, start=1)))}
    productions = [
        Production(
            rule.lhs().symbol(),
            tuple(symbol for part in rule.rhs() for symbol in _symbols(part)),
            first_lines.get(rule.lhs().symbol(), 0),
            rule.prob() if is_weighted else None,
        )
        for rule in rules
    ]
    if start.symbol() not in first_lines:
        raise InputError(f"%start names {start}, which has no rule")
    productions = starting_with(start.symbol(), productions)
    return normalised(productions, are_shares=True) if is_weighted else productions


def _refuse_what_nltk_misreads(lines: list[str], is_weighted: bool) -> None:
    """Refuse features, and an alternative of a PCFG that has no probability."""
    rule = ""
    for number, line in enumerate(lines, start=1):
        if (rule := f"{rule} {line}").endswith("\\"):
            rule = rule.removesuffix("\\")
            continue
        if re.search(r"\w\[[^\]]*[=+][^\]]*\]", re.sub(_QUOTED, "", rule)):
            raise InputError(
                f"line {number}: it has features, and feature grammars are not read. Give each "
                "combination of values a name of its own, such as N_sg and N_pl."
            )
        # NLTK gives an alternative without a probability one of 0.
        alternatives = re.findall(rf"(?:{_QUOTED}|[^|])+", rule.partition("->")[2])
        for alternative in alternatives if is_weighted else ():
            if not re.search(r"\[[\d.]+\]", re.sub(_QUOTED, "", alternative)):
                raise InputError(
                    f"line {number}: the alternative {alternative.strip()[:60]} has no "
                    "[probability], though others have"
                )
        rule = ""


def _nonterminal(line: str, position: int) -> tuple[Nonterminal, int]:
    """Read a name as NLTK does, but also a treebank's tag such as PRP$, -LRB- or a comma."""
    if tag := _TREEBANK_TAG.match(line, position):
        return Nonterminal(tag[1]), tag.end()
    return standard_nonterm_parser(line, position)


def _symbols(part: str | Nonterminal) -> tuple[Symbol, ...]:
    return terminal(part) if isinstance(part, str) else (Symbol(part.symbol(), False),)


def _lines_for_nltk(text: str) -> list[str]:
    """Rewrite what NLTK refuses: →, 1e-3, trailing comments, and choices on the next line."""

    def mended(match: re.Match[str]) -> str:
        quoted, _, arrow, number = match.groups()
        if number and re.search("[eE]", number) and number.count(".") < 2:
            number = f"{float(number):.20f}"
        return quoted or ("->" if arrow else f"[{number}]" if number else "")

    lines, last = [_MENDED.sub(mended, line).strip() for line in text.split("\n")], 0
    for number, line in enumerate(lines):
        if line.startswith("|") and number > last and not lines[last].endswith("\\"):
            lines[last], lines[number] = f"{lines[last]} {line}", ""
        elif line:
            last = number
    return lines
