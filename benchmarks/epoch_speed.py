"""Our side of benchmarks/jax_harness.py. It uses only what every release has.

For each line of standard input, it trains with the settings on that line, and prints the tokens
per CPU second of all epochs but the first, with their validation and their checkpoints.
"""

import json
import sys
import tempfile
import time


def main() -> None:
    # The release under test is the one in the current folder.
    sys.path.insert(0, "")
    # `fit` times its epochs by this clock, which would count the time of other processes too.
    time.perf_counter = time.process_time

    import torch

    import pdabench

    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as folder:
            pdabench.fit(json.loads(line), {"run_dir": folder})
            epochs = torch.load(f"{folder}/checkpoints/last.ckpt")["progress"]["timings"][1:]
        tokens, seconds = (sum(epoch[key] for epoch in epochs) for key in ("tokens", "seconds"))
        print(tokens / seconds, flush=True)


if __name__ == "__main__":
    main()
