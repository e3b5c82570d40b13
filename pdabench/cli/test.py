"""`pdabench test`"""

import json
from collections.abc import Sequence

from pdabench.cli.output import prints_to_stderr
from pdabench.cli.parsing import Parser
from pdabench.config.keys import DECODING_KEYS, FIELDS, OTHER_DATA_KEYS
from pdabench.training.run_folder import RunFolder


def run(arguments: Sequence[str], summary: str) -> None:
    usage = "RUN [--data.KEY VALUE]... [--trainer.KEY VALUE]... [--phase I] [--json]"
    parser = Parser("test", usage, f"{summary} It leaves result.json as it is.")
    parser.add_run()
    parser.add_argument(
        "--phase", type=int, metavar="I", help="score this phase's checkpoint, from 0"
    )
    own = (key for key in FIELDS if key.startswith(("data.", "trainer.")))
    parser.add_settings(dict.fromkeys([*own, *OTHER_DATA_KEYS, *DECODING_KEYS]))
    options = parser.read(arguments)
    folder = RunFolder.existing(options.run)
    config = folder.config()

    from pdabench.cli.tables import print_result
    from pdabench.training.evaluate import evaluate

    with prints_to_stderr():
        scores = evaluate(folder, parser.settings, options.phase, options.trust_code)
    if scores is None:
        return
    if options.json:
        print(json.dumps(scores))
    else:
        print_result(scores, config)
