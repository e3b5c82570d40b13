"""Builds the data splits of one seed of a cell, for export from pdabench."""

from pdabench.config.resolve import resolve
from pdabench.data import export
from pdabench.data.builder import SplitBuilder
from pdabench.data.cache import load_splits
from pdabench.data.splits import Split, Splits
from pdabench.errors import InputError, warn
from pdabench.experiments.cell_plan import CellPlan
from pdabench.formal.language import Language


def cell_splits(plan: CellPlan, language: Language) -> Splits:
    """Return the train, validation and test splits, and the long test if there is one.

    If the next-symbol head is tested, it adds the unfiltered samples for the excess cross-entropy.
    """
    config, seed = plan.config, plan.config.data_seed
    heads = config.definition.tested_objectives(config.phases)
    splits = load_splits(language, config.data, seed, "recognize" in heads)
    parts = dict(splits.parts)
    builders = {"test": SplitBuilder(language, config.data, seed, False)}
    if plan.long_test:
        long_data_config = resolve(plan.settings | plan.long_test).data
        builder = SplitBuilder(language, long_data_config, seed, "recognize" in heads)
        try:
            parts[export.LONG] = builder.build_other_test(splits.seen(language.alphabet), True)[
                "test"
            ]
            builders[export.LONG] = builder
        except InputError as error:
            warn(f"{plan.language} has no `long` test: {error}")
    for test, builder in builders.items() if "symbol" in heads else ():
        if draws := builder.unfiltered(for_other_test=test == export.LONG):
            parts[export.DRAWS[test]] = Split(draws.strings)
    return Splits(parts)
