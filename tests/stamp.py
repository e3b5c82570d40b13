"""`make stamp`: gives today's digests their versions, in `pdabench/stamp.json`.

A part keeps its version if its reference numbers are as they were. Name a part, as in
`make stamp RAISE=training`, to raise it after an edit that those numbers do not show.
"""

import json
import sys
from pathlib import Path

from reference_runs import first_that_moved, numbers_of

from pdabench.config.identity import digest
from pdabench.runs.code_versions.stamp import STAMP_PATH, digests, stamp

NUMBERS_PATH = Path(__file__).with_name("reference_numbers.json")


def renewed(old_stamp, old_numbers, today, numbers, to_raise=()):
    """Return the new stamp, and why each version that has risen did so."""
    new_stamp, causes = {}, {}
    for part, part_digest in today.items():
        version = old_stamp.get(part, {}).get("version")
        if version is None:
            causes[part] = "it is new"
        elif part in to_raise:
            causes[part] = "it was asked for"
        elif moved := first_that_moved(old_numbers[part], numbers[part]):
            causes[part] = moved
        if part in causes:
            # The digest keeps a fork's version 2 apart from anyone else's.
            version = f"{int((version or '0').partition('-')[0]) + 1}-{digest(today)[:8]}"
        new_stamp[part] = {"digest": part_digest, "version": version}
    return new_stamp, causes


def main(to_raise):
    today, old_numbers = digests(), json.loads(NUMBERS_PATH.read_text())
    if unknown := set(to_raise) - today.keys():
        sys.exit(f"no such part: {', '.join(unknown)}. The parts are: {', '.join(today)}.")
    if today == {part: entry["digest"] for part, entry in stamp().items()} and not to_raise:
        print("The stamp is up to date.")
        return
    numbers = {part: numbers_of(part) for part in today}
    new_stamp, causes = renewed(stamp(), old_numbers, today, numbers, to_raise)
    for part in today.keys() - causes.keys():
        # Or else a drift below the tolerance could add up from stamp to stamp.
        numbers[part] |= old_numbers[part]
    STAMP_PATH.write_text(json.dumps(new_stamp, indent=1) + "\n")
    NUMBERS_PATH.write_text(json.dumps(numbers, indent=0) + "\n")
    for part, cause in causes.items():
        print(f"`{part}` has version {new_stamp[part]['version']}, since {cause}.")
    print("Its stored results are no longer reused." if causes else "Every version is kept.")


if __name__ == "__main__":
    main(sys.argv[1:])
