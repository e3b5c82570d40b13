"""The values of `data.language`."""

FLARE = (
    "even-pairs",
    "repeat-01",
    "parity",
    "cycle-navigation",
    "modular-arithmetic-simple",
    "dyck-2-3",
    "first",
    "majority",
    "stack-manipulation",
    "marked-reversal",
    "unmarked-reversal",
    "marked-copy",
    "missing-duplicate-string",
    "odds-first",
    "binary-addition",
    "binary-multiplication",
    "compute-sqrt",
    "bucket-sort",
)
CFL = ("marked-reversal", "unmarked-reversal", "padded-reversal", "dyck", "hardest-cfl")
LANGUAGES = (
    *("dyck", "anbn", "parity", "wcwr", "scan", "file", "group", "labelled"),
    *("arithmetic", "bracket_arithmetic"),
    *(f"flare/{name}" for name in FLARE),
    *(f"cfl/{name}" for name in CFL),
)
WITH_A_STACK = (
    *("flare/dyck-2-3", "flare/majority", "flare/stack-manipulation", "flare/marked-reversal"),
    *("cfl/marked-reversal", "cfl/dyck"),
)
"""Of FLaRe's and DuSell and Chiang's, those whose stack is labelled."""
OTHER_NAMES = {"cfl/hardest": "cfl/hardest-cfl", "labeled": "labelled"}
