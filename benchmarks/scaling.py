"""How time and memory grow: with the stack's depth, and with the number of strings."""

import json
import sys

from measure import PDABENCH, fit, run, scratch

SAMPLE = """
import json, sys
from pdabench.config.resolve import resolve
from pdabench.data.builder import SplitBuilder
from pdabench.data.language import language_of

data = resolve(json.loads(sys.argv[1])).data
language = language_of(data)
for split in SplitBuilder(language, data, 0, negatives=True).build().parts.values():
    language.engine.run(split.accepted)
"""


def main() -> None:
    print("| job | seconds | peak GB |\n|---|---|---|")

    def report(job: str, seconds: float, peak_gb: float) -> None:
        print(f"| {job} | {seconds:.1f} | {peak_gb:.2f} |", flush=True)

    with scratch() as folder:
        deep = {"data.k": 10, "data.m": 20, "data.max_length": 80}
        measured = run([sys.executable, "-c", SAMPLE, json.dumps(deep)])
        report("sample, corrupt and label 105,000 Dyck-(10,20) strings", *measured[:2])

        seconds = []
        for strings in (50_000, 500_000):
            measured, result = fit(folder, {"data.train_size": strings, "trainer.max_epochs": 1})
            report(f"fit, one epoch a phase, {strings:,} Dyck-(3,5) strings", *measured[:2])
            seconds.append((measured.seconds, result["timing"]["train_seconds"]))

        sizes = ["--data.train_size", 50_000, "--data.val_size", 1, "--data.test_size", 1]
        run([*PDABENCH, "generate", *sizes, "--format", "flare", "--out", folder])
        lines = (folder / "main.tok").read_text()
        for copies in (1, 10):
            # In pieces: a child's peak memory starts from that of this process.
            with (folder / "strings.txt").open("w") as file:
                file.writelines([lines] * copies)
            measured = run([*PDABENCH, "annotate", folder / "strings.txt", "--json"], False)
            report(f"annotate --json, {copies * 100_000:,} Dyck-(3,5) strings", *measured[:2])

    whole, epochs = (large / small for small, large in zip(*seconds, strict=True))
    print(
        f"\nTen times the strings take {whole:.1f} times as long; the epochs alone, {epochs:.1f}."
    )


if __name__ == "__main__":
    main()
