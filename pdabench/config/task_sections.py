"""The keys of the slides' tasks. Each section is named after its task."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from pdabench.config.fields import Integer, Number, Section, as_list, key


def _distinct(names: list[Any]) -> list[Any]:
    if not names or len(set(names)) < len(names):
        raise ValueError("must name at least one system, and none twice")
    return names


Units = Literal["words", "characters"]
_SYSTEMS = (BeforeValidator(as_list), AfterValidator(_distinct))


class AlgorithmicConfig(Section):
    problem: Literal[
        "copy",
        "repeat_copy",
        "associative_recall",
        "ngrams",
        "priority_sort",
        "addition",
        "memorize",
        "programs",
        "text",
    ] = key("copy", "what is learned")
    bits: Integer | None = key(
        None, "of a vector, or the n of ngrams; 8 or 6 if unset", ge=1, le=16
    )
    symbols: Integer = key(64, "memorize: the size of the vocabulary", ge=2, le=10_000)
    max_repeats: Integer = key(10, "repeat_copy: most copies", ge=1, le=100)
    nesting: Integer = key(1, "programs: operations in a program", ge=1, le=20)
    curriculum: Literal["none", "naive", "mixed"] = key("none", "how the lengths grow")
    curriculum_epochs: Integer = key(10, "epochs before the full length is reached", ge=1)


class TransduceConfig(Section):
    source: Literal["frames", "scan"] = key("frames", "the data, unless data.path names pairs")
    systems: Annotated[list[Literal["transducer", "ctc", "prediction"]], *_SYSTEMS] = key(
        ["transducer", "ctc", "prediction"], "trained one after another"
    )
    input_units: Units = key("words", "how a pair's input is cut")
    output_units: Units = key("words", "how a pair's output is cut")
    joint: Literal["additive", "tanh"] = key("additive", "how the two networks combine")
    bidirectional: bool = key(True, "also run a causal backbone from right to left")
    beam: Integer = key(4, "the beam's width in a test; 1 is greedy search", ge=1, le=10_000)
    symbols: Integer = key(12, "frames: the size of the vocabulary", ge=2, le=1_000)
    noise: Number = key(1.0, "frames: its standard deviation, against 1 for the signal", ge=0)


class ParseConfig(Section):
    systems: Annotated[list[Literal["discriminative", "generative", "lstm"]], *_SYSTEMS] = key(
        ["discriminative", "generative", "lstm"], "trained one after another"
    )
    tags: Literal["auto", "drop", "keep"] = key(
        "auto", "part-of-speech tags; auto drops them if every word has one"
    )
    max_open: Integer = key(100, "most constituents that are open at once", ge=1, le=200)
    samples: Integer = key(100, "trees proposed for each test sentence", ge=1, le=100_000)
    flattening: Number = key(0.8, "the exponent on the proposal's probabilities", gt=0, le=1)
    clusters: Integer | None = key(None, "Brown clusters; √words if unset", ge=1, le=500)
    min_count: Integer = key(1, "rarer training words become the unknown word", ge=1)
    dropout: Number = key(0.0, "on embeddings and on the parser's state", ge=0, lt=1)


class GridConfig(Section):
    source: Literal["digits", "shapes"] = key("digits", "the data, unless data.path names images")
    goal: Literal["classify", "segment"] = key("classify", "a label for each image, or each pixel")
    systems: Annotated[list[Literal["mdrnn", "cnn"]], *_SYSTEMS] = key(
        ["mdrnn", "cnn"], "trained one after another"
    )
    cell: Literal["lstm", "rnn"] = key("lstm", "MDLSTM, or the plain MDRNN")
    directions: Literal["all", "one"] = key("all", "scan from every corner, or from the first")
    patch: Integer = key(1, "pixels along each side of one step's input", ge=1, le=64)
    size: Integer = key(12, "shapes: pixels along each side", ge=6, le=512)
    dimensions: Integer = key(2, "of the shapes, or of a file's images", ge=1, le=4)
    warp: Number = key(
        0.05, "how far a warped image's pixels move, as a share of its side", ge=0, le=1
    )
