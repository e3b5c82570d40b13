"""A pretrained causal language model, which reads a language's symbols spelled as text."""

import copy
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from pdabench.config.pretrained import first_line, hugging_face_library
from pdabench.config.sections import ModelConfig
from pdabench.errors import InputError, suggest
from pdabench.models.backbones.hugging_face import HuggingFaceBody
from pdabench.models.backbones.recurrent import Activations
from pdabench.models.encoder import Encoder
from pdabench.models.tracing import Sites, Tracer

# Limits memory, since each token gets logits over the model's whole vocabulary.
_TOKENS_AT_ONCE = 1_024

START, END = "<start>", "<end>"
_REQUEST = "Write a sequence of symbols."
_BRACKETS = ("()", "[]", "{}", "<>")


class Spelling(NamedTuple):
    """The token ids that represent a language's symbols to a pretrained model."""

    start: list[int]
    classes: list[list[int]]
    """Each symbol's tokens, and last those of the string's end."""


def default_texts(symbols: Sequence[str], pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Map each symbol to its text: its name, or for at most four `pairs`, ordinary brackets."""
    texts = {symbol: symbol for symbol in symbols}
    if len(pairs) <= len(_BRACKETS):
        for pair, brackets in zip(pairs, _BRACKETS, strict=False):
            texts |= zip(pair, brackets, strict=True)
    return texts


def spell(tokenizer: Any, defaults: Mapping[str, str], config: ModelConfig) -> Spelling:
    """Tokenize each symbol separately, so that no token spans two symbols."""
    user_texts, separator = config.spelling, config.separator
    known = [*defaults, START, END]
    if START in defaults and START in user_texts:
        raise InputError(
            f"model.spelling: {START} is the key of the prompt, and also a symbol of the language. "
            "Rename the symbol."
        )
    for symbol in user_texts:
        if symbol not in known:
            raise InputError(
                f"model.spelling: the language has no symbol {symbol!r}. {suggest(symbol, known)}"
            )
    texts = {symbol: separator + text for symbol, text in {**defaults, **user_texts}.items()}
    classes = {symbol: _tokens(tokenizer, symbol, texts[symbol]) for symbol in defaults}
    if END in user_texts:
        classes[END] = _tokens(tokenizer, END, user_texts[END])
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
    start += tokenizer.encode(user_texts.get(START, ""), add_special_tokens=False)
    if not start:
        raise InputError(f"model.spelling: the tokenizer has no start of text, so spell {START}")
    return Spelling(start, list(classes.values()))


def _start_of_a_reply(tokenizer: Any, mark: int) -> list[int]:
    """Return the tokens of a chat prompt if the start token `mark` also opens chat turns, or [].

    Such a model has only seen its start token, such as `<|im_start|>`, followed by a role.
    """
    if not getattr(tokenizer, "chat_template", None):
        return []
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": _REQUEST}], add_generation_prompt=True, tokenize=False
    )
    tokens: list[int] = tokenizer.encode(chat, add_special_tokens=False)
    return tokens if mark in tokens[1:] else []


def _tokens(tokenizer: Any, symbol: str, text: str) -> list[int]:
    """Return the tokens of a symbol's text, or refuse a text that the tokenizer lacks."""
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


def pretrained_width(config: ModelConfig) -> int:
    """Return the size of a pretrained model's output vectors, without loading its weights."""
    text_config = _load("AutoConfig", config).get_text_config()
    return int(getattr(text_config, "word_embed_proj_dim", text_config.hidden_size))


def _load(loader: str, config: ModelConfig, **options: Any) -> Any:
    """Call `from_pretrained` of the class of `transformers` that `loader` names."""
    transformers = hugging_face_library("transformers", "model.pretrained")
    transformers.logging.disable_progress_bar()
    options |= {"revision": config.revision, "trust_remote_code": config.trust_remote_code}
    try:
        with torch.random.fork_rng([]):
            return getattr(transformers, loader).from_pretrained(config.pretrained, **options)
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"model.pretrained: {config.pretrained} comes with code of its own, which has not "
                "been run. If you trust it, set model.trust_remote_code."
            ) from None
        raise InputError(
            f"model.pretrained: {config.pretrained} could not be loaded as a causal language "
            f"model. ({first_line(error)})"
        ) from None


class PretrainedEncoder(Encoder):
    """A pretrained model, whose vector for a symbol is that of the symbol's last token.

    A frozen model is not registered as a submodule. That keeps it out of checkpoints and the
    optimizer, and in evaluation mode.
    """

    causal = True
    backbone: HuggingFaceBody
    _table: Tensor
    _counts: Tensor
    _placement: Tensor

    def __init__(self, model: Any, spelling: Spelling, config: ModelConfig) -> None:
        super().__init__()
        self._spelling, self._config = spelling, config
        vars(self)["_model"] = model.eval().requires_grad_(config.finetune)
        if config.finetune:
            self.backbone = HuggingFaceBody(model.base_model)
        else:
            vars(self)["backbone"] = HuggingFaceBody(model.base_model)
        # In the order of a `Vocabulary`: the symbols, the start and the padding.
        rows = [*spelling.classes[:-1], spelling.start, []]
        table = pad_sequence([torch.tensor(row, dtype=torch.int64) for row in rows], True)
        self.register_buffer("_table", table, persistent=False)
        self.register_buffer("_counts", torch.tensor(list(map(len, rows))), persistent=False)
        self.register_buffer("_placement", torch.zeros(()), persistent=False)
        self._tracer: Tracer | None = None

    @classmethod
    def of(cls, config: ModelConfig, default_texts: Mapping[str, str]) -> Self:
        """Load the model that a config names, and spell the language's symbols for it."""
        tokenizer = _load("AutoTokenizer", config)
        spelling = spell(tokenizer, default_texts, config)
        model, report = _load(
            "AutoModelForCausalLM", config, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise InputError(
                f"model.pretrained: {config.pretrained} lacks the weights {missing[0]} of a causal "
                "language model, which would be random"
            )
        encoder = cls(model, spelling, config)
        encoder._refuse_unless_causal()
        return encoder

    @torch.no_grad()
    def _refuse_unless_causal(self) -> None:
        """Refuse a masked language model, which `AutoModelForCausalLM` also loads."""
        start, classes = self._spelling
        ids = torch.tensor([[start[0], tokens[-1]] for tokens in classes[-2:]])
        first, second = self.backbone(ids, torch.tensor([2, 2]))[:, 0]
        if not torch.allclose(first, second, atol=1e-3 * float(first.abs().max())):
            raise InputError(
                f"model.pretrained: {self._config.pretrained} is not causal: its outputs depend on "
                "later tokens"
            )

    @property
    def model(self) -> Any:
        """The whole language model with its head, on this module's device."""
        return vars(self)["_model"].to(self._placement)

    def check_length(self, tokens: Tensor) -> None:
        self.backbone.check_length(int(self._counts.cpu()[tokens].sum(1).max()))

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        ids, ends = self._spelled(tokens)
        return _at(self.backbone.to(self._placement)(ids, ends[:, -1] + 1), ends)

    def sites(self) -> Sites:
        return self._traced().sites

    def trace(
        self, tokens: Tensor, lengths: Tensor, shifts: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Activations]:
        ids, ends = self._spelled(tokens)
        spread = {
            name: shift.new_zeros(*ids.shape, shift.shape[2]).scatter_add(
                1, ends[..., None].expand_as(shift), shift
            )
            for name, shift in (shifts or {}).items()
        }
        output, sites = self._traced()(ids, ends[:, -1] + 1, spread)
        return _at(output, ends), {name: _at(value, ends) for name, value in sites.items()}

    def untrained(self) -> Self:
        twin = type(self.model)(copy.deepcopy(self.model.config))
        return type(self)(twin, self._spelling, self._config)

    @torch.no_grad()
    def _traced(self) -> Tracer:
        if self._tracer is None:
            self._tracer = Tracer(
                self.backbone.to(self._placement), self._table[:1, :1].repeat(2, 3)
            )
        return self._tracer

    def _spelled(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tokenizer's ids, (batch, ids), and where each position ends among them."""
        counts = self._counts[tokens]
        totals = counts.sum(1, keepdim=True)
        is_used = torch.arange(self._table.shape[1], device=tokens.device) < counts[..., None]
        is_real = torch.arange(int(totals.max()), device=tokens.device) < totals
        ids = torch.zeros_like(is_real, dtype=torch.int64)
        return ids.masked_scatter(is_real, self._table[tokens][is_used]), counts.cumsum(1) - 1


class PretrainedProbabilities(PretrainedEncoder):
    """An encoder whose vectors are the model's log-probabilities of each symbol and the end."""

    @property
    def has_one_token_a_symbol(self) -> bool:
        return all(len(tokens) == 1 for tokens in self._spelling.classes)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        ids, ends = self._spelled(tokens)
        further = max(map(len, self._spelling.classes)) - 1
        self.backbone.check_length(ids.shape[1] + further)
        if further:
            parts = map(self._token_by_token, ids.split(_TOKENS_AT_ONCE // 8))
        else:
            parts = map(self._all_at_once, ids.split(max(1, _TOKENS_AT_ONCE // ids.shape[1])))
        return _at(torch.cat(list(parts)), ends)

    def check_length(self, tokens: Tensor) -> None:
        further = max(map(len, self._spelling.classes)) - 1
        self.backbone.check_length(int(self._counts.cpu()[tokens].sum(1).max()) + further)

    def trace(
        self, tokens: Tensor, lengths: Tensor, shifts: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Activations]:
        """Return the logits of each class's first token, and each site's activations.

        Interchange interventions only rank the classes, for which they use the first tokens.
        """
        output, sites = super().trace(tokens, lengths, shifts)
        head, firsts = self.model.get_output_embeddings(), self._first_tokens
        bias = None if head.bias is None else head.bias[firsts]
        return nn.functional.linear(output, head.weight[firsts], bias), sites

    @property
    def _first_tokens(self) -> list[int]:
        return [tokens[0] for tokens in self._spelling.classes]

    def _all_at_once(self, ids: Tensor) -> Tensor:
        """Return (batch, ids, classes) in one pass, where each class is a single token."""
        return _log_probabilities(self.model(ids, use_cache=False))[..., self._first_tokens]

    def _token_by_token(self, ids: Tensor) -> Tensor:
        """Return (batch, ids, classes) for multi-token classes, by decoding with the cache."""
        model, cache, steps = self.model, dict[str, Any](), []
        for column in ids.split(1, 1):
            output = model(column, use_cache=True, **cache)
            cache = _cache_in(output)
            after = {(): _log_probabilities(output)[:, 0]}
            steps.append(torch.stack(self._chains(after, cache), 1))
        return torch.stack(steps, 1)

    def _chains(self, after: dict[Any, Tensor], cache: Mapping[str, Any]) -> list[Tensor]:
        """Return each class's log-probability, as the sum over its tokens.

        `after` maps the tokens that have been appended so far to the log-probabilities of the next.
        """
        chains = []
        for tokens in self._spelling.classes:
            if (stem := tuple(tokens[:-1])) not in after:
                copied = copy.deepcopy(cache)
                # Feed one token at a time, since a state-space model's cache is wrong for several.
                for count, token in enumerate(stem, start=1):
                    ids = self._table.new_full((len(after[()]), 1), token)
                    output = self.model(ids, use_cache=True, **copied)
                    after[stem[:count]] = _log_probabilities(output)[:, 0]
                    copied = _cache_in(output)
            terms = [after[stem[:count]][:, token] for count, token in enumerate(tokens)]
            chains.append(torch.stack(terms).sum(0))
        return chains


def _log_probabilities(output: Any) -> Tensor:
    logits: Tensor = output.logits
    return logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))


def _cache_in(output: Mapping[str, Any]) -> dict[str, Any]:
    """Return the cache, which attention and state-space models call by different names."""
    if cache := {name: value for name, value in output.items() if name != "logits"}:
        return cache
    raise InputError("model.spelling: this model keeps no cache, so give each symbol one token")


def _at(vectors: Tensor, ends: Tensor) -> Tensor:
    """Pick the vectors of (batch, ids, size) at `ends`, which is (batch, positions)."""
    return vectors.gather(1, ends[..., None].expand(-1, -1, vectors.shape[2]))
