"""JFLAP's pushdown and finite automata. Every character of a label is one symbol."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pdabench.errors import InputError
from pdabench.formal.files.machine import EPSILONS, Machine
from pdabench.formal.pda import Transition
from pdabench.reading import Reading
from pdabench.text import MAX_NESTING

_LINE = "{pdabench}line"


def machine_from_jflap(text: str, reading: Reading) -> Machine:
    root = _parse(text)
    if (kind := (root.findtext("type") or "").strip()) not in ("pda", "fa"):
        raise InputError(f"its JFLAP type is {kind or 'missing'}, and only pda and fa can be read")
    nodes = list(root.iter("state"))
    names = _state_names(nodes)
    initial = [names[node.get("id", "")] for node in nodes if node.find("initial") is not None]
    if not initial:
        raise InputError("no initial state. In JFLAP, right-click a state and choose Initial.")
    if len(initial) > 1:
        raise InputError(f"{initial[0]} and {initial[1]} are both initial states. Keep one.")
    transitions = tuple(_transition(node, names, reading) for node in root.iter("transition"))
    cells = {symbol for move in transitions for symbol in move.pop + move.push}
    return Machine(
        transitions=transitions,
        initial=initial[0],
        final=frozenset(
            names[node.get("id", "")] for node in nodes if node.find("final") is not None
        ),
        bottom="z" if "z" in cells and "Z" not in cells else "Z",
    )


def _state_names(nodes: list[Element]) -> dict[str, str]:
    names: dict[str, str] = {}
    taken: set[str] = set()
    for node in nodes:
        number = node.get("id", "")
        if number in names:
            raise InputError(f"line {node.get(_LINE)}: the state id {number!r} is repeated")
        name = node.get("name") or f"q{number}"
        # JFLAP lets two states have one name.
        names[number] = f"{name}#{number}" if name in taken else name
        taken.add(names[number])
    return names


def _transition(node: Element, names: dict[str, str], reading: Reading) -> Transition:
    place = f"line {node.get(_LINE)}"
    source, target, read, pop, push = (
        "".join((node.findtext(tag) or "").split()) for tag in ("from", "to", "read", "pop", "push")
    )
    if unknown := [number for number in (source, target) if number not in names]:
        raise InputError(f"{place}: no state has the id {unknown[0]!r}")
    for tag in ("read", "pop", "push"):
        # White space with a line break in it is the layout of the XML.
        if (label := node.findtext(tag) or "").isspace() and "\n" not in label:
            reading.refuse(
                "grammar",
                f"{place}: the transition's `{tag}` is a space, which JFLAP takes for a symbol. "
                "Strings are cut at spaces: use another symbol, or for ε leave the field empty.",
            )
    if len(read) > 1:
        raise InputError(
            f"{place}: a transition reads {read!r}. Give each symbol a transition of its own."
        )
    popped, pushed = (() if label in EPSILONS else tuple(label) for label in (pop, push))
    return Transition(
        names[source], None if read in EPSILONS else read, popped, names[target], pushed, place
    )


def _parse(text: str) -> Element:
    """Through expat, for line numbers and to stop at a DOCTYPE before it defines entities."""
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
