"""JFLAP's finite automata, pushdown automata and grammars, in the layouts of versions 7 and 8."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pdabench.errors import InputError
from pdabench.formal.files.machine import EPSILONS, MAX_TRANSITIONS, Machine, check_limit
from pdabench.formal.grammars.rules import Production, Symbol, starting_with
from pdabench.formal.pda import Transition
from pdabench.util.text import MAX_NESTING

_FILE_TYPES = ("fa", "fsa", "pda", "grammar")
_WRAPPERS = ("editor_panel", "transition_graph")
_RANGE = re.compile(r"\[(.)-(.)\]")
# JFLAP reads each of these as a string, but its writer meant a choice, a range, a regular
# expression or ε.
_DOUBTFUL = re.compile(
    r"(?i)[^,]+,.*|\w+(\s*[;/]\s*\w+)+|\w(-|\.\.+)\w|.*\[.+\].*|eps(ilon)?|lambda"
    r"|.*[\w)][*+?∗⁺].*|.+[|∪].+|[!¬≠]=?\w|\w:\w|\w[–…]\w|\{\w\}|Σ.+|any|other(s|wise)?"
)
_EMPTY_IN_WORDS = re.compile(r"(?i)eps(ilon)?|lambda")


class _Labels(NamedTuple):
    """Splits a label into symbols: single characters, or longer ones that version 8 declares."""

    pattern: re.Pattern[str]

    @classmethod
    def of(cls, root: Element) -> "_Labels":
        declared = {(node.text or "").strip() for node in root.iter("symbol")}
        longer = sorted((text for text in declared if len(text) > 1), key=len, reverse=True)
        return cls(re.compile("|".join([*map(re.escape, longer), r"\S"])))

    def cut(self, label: str) -> tuple[str, ...]:
        return () if label.strip() in EPSILONS else tuple(self.pattern.findall(label))


def read_jflap(text: str) -> Machine | list[Production]:
    """Return the machine or the rules that a JFLAP file holds."""
    root = _parse_xml(text)
    structure_types = (node.get("type") for node in root.iter("structure"))
    file_type = (
        root.findtext("type") or next((k for k in structure_types if k not in _WRAPPERS), "") or ""
    ).strip()
    if file_type not in _FILE_TYPES:
        raise InputError(
            f"its JFLAP type is {file_type or 'missing'}, and only fa, pda and grammar can be read"
        )
    return _productions(root) if file_type == "grammar" else _machine(root)


def _part(root: Element, name: str) -> Element | None:
    """Return the structure of this type in a file of version 8."""
    return next((node for node in root.iter("structure") if node.get("type") == name), None)


def _text_in(root: Element, name: str) -> str:
    part = _part(root, name)
    return "" if part is None else " ".join(part.itertext()).strip()


def _machine(root: Element) -> Machine:
    if (state_set := _part(root, "state_set")) is None:
        nodes, moves = list(root.iter("state")), list(root.iter("transition"))
        initial, final = (
            [n for n in nodes if n.find(tag) is not None] for tag in ("initial", "final")
        )
    else:
        nodes = list(state_set.iter("state"))
        initial, final, moves = (
            [] if (part := _part(root, name)) is None else [n for n in part if len(n)]
            for name in ("start_state", "final_states", "transition_set")
        )
    names, labels = _state_names(nodes), _Labels.of(root)
    starts = [_state(node, names) for node in initial]
    if not starts:
        raise InputError("no initial state. In JFLAP, right-click a state and choose Initial.")
    if len(starts) > 1:
        raise InputError(f"{starts[0]} and {starts[1]} are both initial states. Keep one.")
    transitions: list[Transition] = []
    for node in moves:
        transitions += _transitions(node, names, labels)
        check_limit(len(transitions), MAX_TRANSITIONS, "transitions or more")
    cells = {symbol for move in transitions for symbol in move.pop + move.push}
    return Machine(
        transitions=tuple(transitions),
        initial=starts[0],
        final=frozenset(_state(node, names) for node in final),
        bottom=_text_in(root, "BOS_symbol") or ("z" if "z" in cells and "Z" not in cells else "Z"),
    )


def _id_of(node: Element) -> str:
    """Return a state's id: an attribute or the text in version 7, and an element in version 8."""
    return (node.get("id") or node.findtext(".//id") or node.text or "").strip()


def _state(node: Element, names: dict[str, str], place: Element | None = None) -> str:
    """Return the name of the state that a node refers to. An error gives the line of `place`."""
    if (number := _id_of(node)) not in names:
        line = line_of(node if place is None else place)
        raise InputError(f"line {line}: no state has the id {number!r}")
    return names[number]


def _state_names(nodes: list[Element]) -> dict[str, str]:
    """Return a distinct name for each state's id."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    for node in nodes:
        if (number := _id_of(node)) in names:
            raise InputError(f"line {line_of(node)}: the state id {number!r} is repeated")
        name = node.get("name") or (node.findtext("name") or "").strip() or f"q{number}"
        # JFLAP lets two states have one name.
        names[number] = f"{name}#{number}" if name in taken else name
        taken.add(names[number])
    return names


def _transitions(node: Element, names: dict[str, str], labels: _Labels) -> Iterator[Transition]:
    """Yield a move for each symbol of a range, or a chain of moves for a string."""
    place = f"line {line_of(node)}"
    source, target = (
        _state(Element(tag) if (end := node.find(tag)) is None else end, names, node)
        for tag in ("from", "to")
    )
    texts = {tag: node.findtext(tag) or "" for tag in ("read", "input", "pop", "push")}
    for tag, label in texts.items():
        # White space with a line break in it is the layout of the XML.
        if label.isspace() and "\n" not in label:
            raise InputError(
                f"{place}: the transition's `{tag}` is a space, which JFLAP takes for a symbol. "
                "Strings are cut at spaces: use another symbol, or for ε leave the field empty."
            )
    read, pop, push = (texts["read"] or texts["input"]).strip(), texts["pop"], texts["push"]
    popped, pushed, symbols = labels.cut(pop), labels.cut(push), labels.cut(read)
    for label, cells in ((pop, popped), (push, pushed)):
        if len(cells) > 1 and _EMPTY_IN_WORDS.fullmatch(label.strip()):
            raise InputError(
                f"{place}: JFLAP takes {label!r} for {len(cells)} stack symbols. For ε leave the "
                "field empty."
            )
    if (ends := _RANGE.fullmatch(read)) and 0 <= ord(ends[2]) - ord(ends[1]) <= MAX_TRANSITIONS:
        for code in range(ord(ends[1]), ord(ends[2]) + 1):
            yield Transition(source, chr(code), popped, target, pushed, place)
        return
    if len(symbols) > 1 and (_DOUBTFUL.fullmatch(read) or len(texts["read"].split()) > 1):
        raise InputError(
            f"{place}: a transition reads {read!r}, which JFLAP takes for one string. Give each "
            "symbol a transition of its own, and for ε leave the field empty."
        )
    states = [source, *(f"{source}·{''.join(symbols[:n])}" for n in range(1, len(symbols))), target]
    # The new states are shared by labels that begin alike, so only the last move touches the stack.
    for step, symbol in enumerate(symbols[:-1]):
        yield Transition(states[step], symbol, (), states[step + 1], (), place)
    yield Transition(states[-2], symbols[-1] if symbols else None, popped, target, pushed, place)


def _productions(root: Element) -> list[Production]:
    """Read a grammar. Capitals are its variables, unless the file lists them."""
    labels, variables = _Labels.of(root), _text_in(root, "variable_alph").split()
    productions = []
    for node in root.iter("production"):
        left, right = (
            tuple(
                Symbol(text, text not in variables if variables else not text.isupper())
                for text in labels.cut(node.findtext(old) or node.findtext(new) or "")
            )
            for old, new in (("left", "lhs"), ("right", "rhs"))
        )
        if not left and not right:
            continue
        if len(left) != 1 or left[0].is_terminal:
            raise InputError(
                f"line {line_of(node)}: the left side {''.join(s.text for s in left)!r} is not one "
                "variable, so the grammar is not context-free"
            )
        if Symbol("|", True) in right:
            raise InputError(
                f"line {line_of(node)}: JFLAP takes | for a terminal. Give each choice its own row."
            )
        productions.append(Production(left[0].text, right, line_of(node)))
    if not productions:
        raise InputError("the grammar has no rules")
    start = _text_in(root, "start_var") or productions[0].left
    if all(production.left != start for production in productions):
        raise InputError(f"the start variable {start} has no rule")
    return starting_with(start, productions)


# XML as a tree whose elements know their lines

_LINE = "{pdabench}line"


def line_of(element: Element) -> int:
    """Return the line on which an element from `_parse_xml` starts."""
    return int(element.attrib[_LINE])


def _parse_xml(text: str) -> Element:
    """Parse with expat, which gives line numbers and stops at a DOCTYPE before its entities."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    skipped, depth = text[: len(text) - len(text.lstrip())].count("\n"), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_NESTING:
            raise InputError(f"line {parser.CurrentLineNumber}: nested deeper than {MAX_NESTING}")
        builder.start(tag, attributes | {_LINE: str(parser.CurrentLineNumber + skipped)})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_doctype(*_: object) -> None:
        raise InputError(
            "it has a DOCTYPE, which JFLAP never writes. XML entities are not expanded."
        )

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, refuse_doctype
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise InputError(
            f"line {error.lineno + skipped}: not valid XML: {expat.ErrorString(error.code)}"
        ) from None
    return builder.close()
