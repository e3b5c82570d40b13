"""What the name of a file, folder or array says of its split."""

import re

NAMES = ("train", "val", "test")
LONG_VAL = "val_long"
"""A further split of a language, whose strings are longer than those of training."""
POOL = "all"
"""The name of examples that come without a split."""
HELD_OUT = "held out"
"""Such as `eval`, which is the test split unless there is another, and then the validation one."""

_ENDINGS = "(s|sets?|data|files?)?"
_WORDS = {
    "train": f"(train(ing)?|trn){_ENDINGS}",
    "val": f"(val|valid|validate|validation|dev|devel|development){_ENDINGS}|testa",
    "test": f"(test(ing)?|tst){_ENDINGS}|test[sl][ra]|testb|devtest",
    HELD_OUT: f"(eval|evaluation|heldout|holdout){_ENDINGS}",
}
# In a file's name these would be Turkish and Telugu.
_ARRAY_WORDS = {"tr": "train", "va": "val", "te": "test", "ts": "test"}


def words_of(name: str) -> list[str]:
    """Return the words in a file's name: `trainX_2.npy` has train, x, 2 and npy."""
    name = re.sub(r"(?i)(held|hold)[-_ ]out", r"\1out", name.replace("t10k", "test"))
    name = re.sub(r"(?<![A-Za-z])([xyXY])(?=[Tt](rain|est)|[Vv]al)", r"\1 ", name)
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)
    return [word.lower() for word in words]


def split_named_in(name: str, is_array: bool = False) -> str | None:
    """Return the split that a name gives. A suffix, as in `brackets.test`, counts first."""
    for part in (name.rpartition(".")[2], name):
        words = words_of(part)
        for split, pattern in _WORDS.items():
            if any(re.fullmatch(pattern, word) for word in words):
                return split
    return next((_ARRAY_WORDS[w] for w in words if w in _ARRAY_WORDS), None) if is_array else None


def held_out_as(named: set[str]) -> str | None:
    """Return the split that HELD_OUT stands for beside those `named`; None if none is free."""
    return next((split for split in ("test", "val") if split not in named), None)
