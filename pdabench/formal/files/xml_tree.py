"""XML as a tree whose elements know their lines."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pdabench.errors import InputError
from pdabench.util.text import MAX_NESTING

_LINE = "{pdabench}line"


def line_of(element: Element) -> int:
    return int(element.attrib[_LINE])


def parse_xml(text: str) -> Element:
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
