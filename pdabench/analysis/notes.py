"""Decides which of a run's notes belong under a table of several runs."""

import re

from pdabench.config.schema import Config
from pdabench.errors import Notes

_WIDTH_NOTE = "width_arguments"
# These names mean nothing but the model's width. `width`, `d` and `channels` can mean other sizes.
_USUAL_WIDTH_NOTE = re.compile(
    r"(\w+ gets the width as its (argument|config's field) "
    r"(d_model|hidden_size|embed_dim|embedding_dim|n_embd|model_dim|dim)\. ?)+"
)


def notable(notes: Notes, config: Config) -> Notes:
    """Leave out the note on a mixer's width, if it went unasked to an argument of a usual name."""
    was_chosen = isinstance(config.model.width_arguments, list)
    if was_chosen or not _USUAL_WIDTH_NOTE.fullmatch(notes.get(_WIDTH_NOTE, "")):
        return notes
    return {key: text for key, text in notes.items() if key != _WIDTH_NOTE}
