"""The config keys that several tasks have in their sections."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pdabench.config.sections import Integer, as_list, key

Units = Literal["words", "characters"]
Columns = Annotated[
    list[Annotated[Integer, Field(ge=1)]] | None,
    Field(min_length=2, max_length=2),
    BeforeValidator(as_list),
]

INPUT_UNITS: Any = key("words", "how a pair's input is cut")
OUTPUT_UNITS: Any = key("words", "how a pair's output is cut")
PAIR_COLUMNS: Any = key(None, "of a wider table, the input's and the output's, from 1")
BEAM: Any = key(4, "the beam's width in a test; 1 is greedy search", ge=1, le=10_000)
MIN_COUNT: Any = key(1, "rarer training words become the unknown word", ge=1)
WORD_DROPOUT: Any = key(0.0, "a word seen n times is unknown with this over this + n", ge=0)
