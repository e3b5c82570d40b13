"""Generates each of DuSell and Chiang's languages and each of FLaRe's, at their full sizes."""

import argparse
import shutil

from measure import PDABENCH, run, scratch

from pdabench.config.languages import LANGUAGES

TARGETS = {"cfl": "300 s and 2 GB", "flare": "60 s"}


def commands(language: str) -> list[list[object]]:
    """`generate` has one range of lengths, so FLaRe's long test strings take a second call."""
    if language.startswith("cfl/"):
        return [["--data.train_size", 10_000, "--data.val_size", 10, "--data.test_size", 10]]
    return [[], ["--data.max_length", 500, "--data.train_size", 10, "--data.val_size", 10]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every = [name for family in TARGETS for name in LANGUAGES if name.startswith(f"{family}/")]
    parser.add_argument("--languages", nargs="+", default=every)
    print("| language | seconds | peak GB | target |\n|---|---|---|---|")
    with scratch() as folder:
        for language in parser.parse_args().languages:
            generate = [*PDABENCH, "generate", "--data.language", language, "--out", folder / "out"]
            parts = [run([*generate, *flags, "--overwrite"]) for flags in commands(language)]
            shutil.rmtree(folder / "out")
            seconds, peak = sum(p.seconds for p in parts), max(p.peak_gb for p in parts)
            target = TARGETS[language.partition("/")[0]]
            print(f"| {language} | {seconds:.0f} | {peak:.2f} | {target} |", flush=True)


if __name__ == "__main__":
    main()
