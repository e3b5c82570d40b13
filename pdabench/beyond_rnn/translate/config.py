"""The keys of `task: translate`."""

from typing import Annotated, Literal

from pdabench.beyond_rnn.items.config import CorpusTask
from pdabench.beyond_rnn.transduce.config import Columns, Units
from pdabench.config.meaning import Meaning
from pdabench.config.sections import SYSTEMS, Integer, Number, Section, key
from pdabench.config.task import SharedConfig


class TranslateConfig(Section):
    systems: Annotated[list[Literal["attention", "grid_lstm"]], *SYSTEMS] = key(
        ["attention", "grid_lstm"], "trained one after another"
    )
    source: str | None = key(
        None, "of two parallel files, what marks the source's name, such as de"
    )
    columns: Columns = key(None, "of a wider table, the input's and the output's, from 1")
    input_units: Units = key("words", "how a pair's input is cut")
    output_units: Units = key("words", "how a pair's output is cut")
    vocabulary: Integer = key(30_000, "most words on each side; rarer ones are unknown", ge=1)
    min_count: Integer = key(1, "rarer training words become the unknown word", ge=1)
    dropout: Number = key(0.0, "on embeddings and between layers", ge=0, lt=1)
    beam: Integer = key(4, "the beam's width in a test; 1 is greedy search", ge=1, le=10_000)
    tokenize: Literal["13a", "intl", "zh", "char", "none"] = key("13a", "sacrebleu's tokenizer")


class TranslateTask(CorpusTask):
    name = "translate"
    data_module = "pdabench.beyond_rnn.translate.data:TranslateDataModule"
    module = "pdabench.beyond_rnn.translate.module:TranslateModule"
    section = TranslateConfig
    model_keys = tuple(
        f"translate.{name}" for name in ("systems", "vocabulary", "min_count", "dropout", "beam")
    )
    decoding_keys = ("translate.beam",)
    file_kind = "parallel"
    meanings = {
        "exact_match": Meaning("The share of outputs that are wholly right."),
        "bleu": Meaning("sacrebleu's corpus BLEU, from 0 to 100.", is_share=False),
    }

    def built_in_data(self, config: SharedConfig) -> str:
        return "scan"
