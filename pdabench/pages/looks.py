"""Gives each row of a chart its own colour and marker. A built-in backbone's never change."""

import colorsys
from collections.abc import Collection, Iterable, Iterator
from itertools import count

from pdabench.pages.chart import Look

# Each colour can be read on white and on the dark theme. In grey, the markers tell them apart.
_BUILT_IN = {
    "lstm": Look("#1F77C8", "-", "o"),
    "gru": Look("#12A5B8", "--", "s"),
    "rnn": Look("#7C8FA6", "-.", "v"),
    "stack_rnn": Look("#1B9E55", "-", "^"),
    "transformer": Look("#E57A12", "-", "D"),
    "transformer_decoder": Look("#A9703F", "--", "x"),
    "stack_attention": Look("#B5A200", "-.", "P"),
    "deltanet": Look("#9259D6", "--", "<"),
    "deltanet_positive": Look("#B79BE0", ":", "+"),
    "deltaproduct": Look("#5A5FE8", "-.", ">"),
    "mamba2": Look("#E577B5", "-", "X"),
    "slstm": Look("#76B52B", "--", "p"),
    "mlstm": Look("#4F8A7B", ":", "d"),
}
_FIRST_OWN = ("#E01E37", "#000000", "#C000C8")
_MARKERS, _DASHES = "*hosD^vPX", ("-", "--", "-.")
_GOLDEN = 0.381966


def looks_of(labels: Iterable[str], prominent: Collection[str] = ()) -> dict[str, Look]:
    """Return a look for each label. No two share a colour, and the `prominent` stand out."""
    labels, further = list(dict.fromkeys(labels)), _further_looks()
    in_order = sorted(labels, key=lambda label: label not in prominent)
    looks = {label: _BUILT_IN.get(label) or next(further) for label in in_order}
    if len(prominent) in (0, len(labels)):
        return looks
    return {
        label: look._replace(weight="bold" if label in prominent else "faint")
        for label, look in looks.items()
    }


def _further_looks() -> Iterator[Look]:
    for number in count():
        channels = colorsys.hls_to_rgb(number * _GOLDEN % 1, 0.38 + 0.1 * (number % 3), 0.7)
        mixed = "#" + "".join(f"{round(255 * channel):02X}" for channel in channels)
        colour = _FIRST_OWN[number] if number < len(_FIRST_OWN) else mixed
        yield Look(colour, _DASHES[number // 2 % len(_DASHES)], _MARKERS[number % len(_MARKERS)])
