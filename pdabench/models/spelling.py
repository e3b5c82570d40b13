"""Writes a language's symbols as text, and then as the tokens of a pretrained model."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

from pdabench.config.sections import ModelConfig
from pdabench.errors import InputError, suggest

START, END = "<start>", "<end>"
_REQUEST = "Write a sequence of symbols."
_BRACKETS = ("()", "[]", "{}", "<>")


class Spelling(NamedTuple):
    start: list[int]
    classes: list[list[int]]
    """Each symbol's tokens, and last those of the string's end."""


def default_texts(symbols: Sequence[str], pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Return each symbol's name, or ordinary brackets for `pairs` if there are enough."""
    texts = {symbol: symbol for symbol in symbols}
    if len(pairs) <= len(_BRACKETS):
        for pair, brackets in zip(pairs, _BRACKETS, strict=False):
            texts |= zip(pair, brackets, strict=True)
    return texts


def spell(tokenizer: Any, defaults: Mapping[str, str], config: ModelConfig) -> Spelling:
    """Cut each symbol into tokens by itself, so that no token holds a part of the next one."""
    given, separator = config.spelling, config.separator
    known = [*defaults, START, END]
    if START in defaults and START in given:
        raise InputError(
            f"model.spelling: {START} is the key of the prompt, and also a symbol of the language. "
            "Rename the symbol."
        )
    for symbol in given:
        if symbol not in known:
            raise InputError(
                f"model.spelling: the language has no symbol {symbol!r}. {suggest(symbol, known)}"
            )
    texts = {symbol: separator + text for symbol, text in {**defaults, **given}.items()}
    classes = {symbol: _tokens(tokenizer, symbol, texts[symbol]) for symbol in defaults}
    if END in given:
        classes[END] = _tokens(tokenizer, END, given[END])
    elif tokenizer.eos_token_id is not None:
        classes[END] = [tokenizer.eos_token_id]
    else:
        raise InputError(f"model.spelling: the tokenizer has no end of text, so spell {END}")
    for (first, tokens), (second, others) in permutations(classes.items(), 2):
        if others[: len(tokens)] == tokens:
            raise InputError(
                f"model.spelling: the tokens of {second} begin with those of {first}, so the "
                "model could not tell them apart. Spell one of them otherwise."
            )
    marks = (tokenizer.bos_token_id, tokenizer.eos_token_id)
    start = [mark for mark in marks if mark is not None][:1]
    if start and config.chat_template:
        start = _start_of_a_reply(tokenizer, start[0]) or start
    start += tokenizer.encode(given.get(START, ""), add_special_tokens=False)
    if not start:
        raise InputError(f"model.spelling: the tokenizer has no start of text, so spell {START}")
    return Spelling(start, list(classes.values()))


def _start_of_a_reply(tokenizer: Any, mark: int) -> list[int]:
    """Return a chat up to the model's reply, if its `mark` of a text's start is that of a turn.

    Such a model has never seen a bare `<|im_start|>` before a text, but always a role.
    """
    if not getattr(tokenizer, "chat_template", None):
        return []
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": _REQUEST}], add_generation_prompt=True, tokenize=False
    )
    tokens: list[int] = tokenizer.encode(chat, add_special_tokens=False)
    return tokens if mark in tokens[1:] else []


def _tokens(tokenizer: Any, symbol: str, text: str) -> list[int]:
    # As in the middle of a text: some tokenizers add a space to its beginning.
    before, whole = (
        tokenizer.encode(part, add_special_tokens=False, split_special_tokens=True)
        for part in (".\n", f".\n{text}")
    )
    if whole[: len(before)] == before:
        tokens: list[int] = whole[len(before) :]
    else:
        tokens = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
    if not tokens or tokenizer.unk_token_id in tokens:
        raise InputError(
            f"model.spelling: the tokenizer has no tokens for {text!r}, the text of {symbol}"
        )
    return tokens
