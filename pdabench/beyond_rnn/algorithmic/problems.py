"""The problems by name."""

from collections.abc import Mapping
from typing import Any

from pdabench.beyond_rnn.algorithmic import bit_problems, text, token_problems
from pdabench.beyond_rnn.algorithmic.config import AlgorithmicConfig
from pdabench.beyond_rnn.algorithmic.problem import Problem

_PROBLEMS: dict[str, type[Problem]] = {
    "copy": bit_problems.Copy,
    "repeat_copy": bit_problems.RepeatCopy,
    "associative_recall": bit_problems.AssociativeRecall,
    "ngrams": bit_problems.NGrams,
    "priority_sort": bit_problems.PrioritySort,
    "addition": token_problems.Addition,
    "memorize": token_problems.Memorize,
    "programs": token_problems.Programs,
}


def problem_of(config: AlgorithmicConfig, spec: Mapping[str, Any]) -> Problem:
    if config.problem == "text":
        return text.Text(config, spec["characters"])
    return _PROBLEMS[config.problem](config)
