"""`pdabench fit`"""

from collections.abc import Sequence

from pdabench.cli.output import prints_to_stderr
from pdabench.cli.parsing import Parser
from pdabench.config.keys import FIELDS
from pdabench.config.resolve import resolve
from pdabench.start_up import heavy_imports
from pdabench.yaml_text import dump_yaml


def run(arguments: Sequence[str], summary: str) -> None:
    parser = Parser("fit", "--config FILE [--KEY VALUE]...", summary)
    parser.add_argument(
        "--print_config",
        dest="only_print",
        action="store_true",
        help="print the resolved config and stop",
    )
    parser.add_settings(FIELDS, with_config=True)
    options = parser.read(arguments)
    config = resolve(parser.settings)
    if options.only_print:
        print(dump_yaml(config.stored()), end="")
        return

    with heavy_imports():
        from pdabench.cli.tables import print_result
        from pdabench.runs.identity import later_notes
        from pdabench.training.fit import fit

    with prints_to_stderr():
        finished = fit(config, parser.layers.stored_run)
    if finished is not None:
        folder, result = finished
        result.notes |= later_notes(folder, result)
        print_result(result, config, f"The result is in {folder.result_path}")
