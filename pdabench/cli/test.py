"""`pdabench test`"""

from collections.abc import Sequence

from pdabench.cli.parsing import CommandParser
from pdabench.cli.several_runs import for_each_run
from pdabench.cli.tables import print_result
from pdabench.config.keys import DECODING_KEYS, FIELDS, OTHER_DATA_KEYS
from pdabench.runs.folder import RunFolder
from pdabench.runs.result import Retest
from pdabench.util.start_up import heavy_imports


def run(arguments: Sequence[str], summary: str) -> None:
    usage = "RUN... [--data.KEY VALUE]... [--trainer.KEY VALUE]... [--phase I] [--json]"
    parser = CommandParser(
        "test",
        usage,
        f"{summary} It leaves result.json as it is.",
        "pdabench test runs/NAME --data.min_length 100 --data.max_length 200",
    )
    parser.add_run(several=True)
    parser.add_argument(
        "--phase", type=int, metavar="I", help="score this phase's checkpoint, from 0"
    )
    own = (key for key in FIELDS if key.startswith(("data.", "trainer.")))
    parser.add_settings(
        dict.fromkeys([*own, *OTHER_DATA_KEYS, *DECODING_KEYS]),
        [key for key in OTHER_DATA_KEYS if key.startswith("data.")],
    )
    options = parser.read(arguments)

    def test(folder: RunFolder) -> Retest | None:
        folder.config()  # A damaged run is refused before torch is loaded.
        with heavy_imports():
            from pdabench.training.evaluate import evaluate

        return evaluate(folder, parser.settings, options.phase, options.trust_code)

    for_each_run(options, test, lambda scores, folder: print_result(scores, folder.config()))
