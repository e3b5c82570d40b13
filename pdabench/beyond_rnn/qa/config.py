"""The keys of `task: qa`."""

from typing import Annotated, Literal

from pdabench.beyond_rnn.items.config import CorpusTask
from pdabench.config.meaning import Meaning
from pdabench.config.sections import SYSTEMS, Integer, Section, key
from pdabench.config.task import Draft


class QAConfig(Section):
    systems: Annotated[list[Literal["memory_network", "lstm"]], *SYSTEMS] = key(
        ["memory_network", "lstm"], "trained one after another"
    )
    supporting_facts: bool = key(True, "train the memory network on them, or else end to end")
    hops: Integer = key(3, "end to end: how often the memory is read", ge=1, le=100)


class QATask(CorpusTask):
    name = "qa"
    data_module = "pdabench.beyond_rnn.qa.data:QADataModule"
    module = "pdabench.beyond_rnn.qa.module:QAModule"
    section = QAConfig
    model_keys = ("qa.systems", "qa.supporting_facts", "qa.hops")
    meanings = {"accuracy": Meaning("The share of questions that get the right answer.")}

    def fill_task_keys(self, settings: Draft) -> None:
        if settings["qa.supporting_facts"]:
            settings.ignore("qa.hops", because="the supporting facts say how many there are")
