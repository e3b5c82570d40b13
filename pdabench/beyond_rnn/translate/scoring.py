"""Exact match and BLEU. BLEU's counts are summed like any others, and sacrebleu does the rest."""

import unicodedata
from collections.abc import Mapping, Sequence

from sacrebleu.metrics.bleu import BLEU

from pdabench.beyond_rnn.items.batches import ITEMS, ItemBatch
from pdabench.beyond_rnn.transduce.files import WITHOUT_SPACES
from pdabench.beyond_rnn.translate.config import TranslateConfig
from pdabench.metrics.ratios import Formula, Ratio, Score, Sums

_ORDERS = range(1, 5)
_COUNTS = (
    *(f"{kind} {order}-grams" for kind in ("matched", "written") for order in _ORDERS),
    *("written words", "reference words"),
)


def _bleu(sums: Mapping[str, float]) -> float:
    *ngrams, written, wanted = (round(sums[name]) for name in _COUNTS)
    matched, totals = ngrams[: len(_ORDERS)], ngrams[len(_ORDERS) :]
    return BLEU.compute_bleu(matched, totals, written, wanted, smooth_method="exp").score


SCORES: dict[str, Score] = {"exact_match": Ratio("exact", ITEMS), "bleu": Formula(_COUNTS, _bleu)}


def _tokenizer(config: TranslateConfig, outputs: Sequence[str]) -> str:
    """Choose BLEU's tokenizer. `13a` would take a Chinese sentence for one word, and give it 0."""
    unspaced = [unit for unit in outputs if WITHOUT_SPACES.fullmatch(unit)]
    if (
        config.tokenize != "13a"
        or config.output_units == "words"
        or 4 * len(unspaced) < len(outputs)
    ):
        return config.tokenize
    return (
        "zh" if all(unicodedata.name(unit, "").startswith("CJK") for unit in unspaced) else "char"
    )


class Scorer:
    def __init__(self, config: TranslateConfig, outputs: Sequence[str]) -> None:
        """`outputs` is the vocabulary of the outputs."""
        self._bleu = BLEU(tokenize=_tokenizer(config, outputs), force=True)
        self._separator = " " if config.output_units == "words" else ""

    @property
    def signature(self) -> str:
        self._bleu.corpus_score([""], [[""]])
        return str(self._bleu.get_signature())

    def text(self, units: Sequence[str]) -> str:
        return self._separator.join(units)

    def sums(self, batch: ItemBatch, outputs: Sequence[Sequence[str]]) -> Sums:
        rows = []
        for pair, output in zip(batch.items, outputs, strict=True):
            written, wanted = self.text(output), self.text(pair.target)
            own = self._bleu.corpus_score([written], [[wanted]])
            rows.append([written == wanted, *own.counts, *own.totals, own.sys_len, own.ref_len])
        return dict(zip(("exact", *_COUNTS), batch.tensor(rows).unbind(1), strict=True))
