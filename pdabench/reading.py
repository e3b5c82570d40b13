"""Where today's readers differ from version 1, which misread some files.

A run rebuilds its data whenever it is opened. So a run that was trained on a misread file keeps
that reading, with a note, and a run on the corrected reading gets an identity of its own.
"""

from dataclasses import dataclass, field

from pdabench.errors import InputError

VERSION = 2

FAULTS = {
    "files": "files were left out, joined or given to the wrong split",
    "label_column": "a column of labels was read as symbols",
    "stray_lines": "a few rejected lines turned the corrupted strings off",
    "arrays": "arrays were left out, read twice, or paired with the wrong labels or split",
    "grammar": "the grammar or automaton was not read as its writer meant",
    "empty_word": "an empty string in the grammar was read as a word",
    "traces": "traces were kept as words",
    "tags": "a few odd trees decided whether part-of-speech tags were kept",
}


@dataclass
class Reading:
    """One reading of a config's files, and the faults of version 1 that they bring out."""

    version: int = VERSION
    faults: set[str] = field(default_factory=set)

    def mends(self, fault: str) -> bool:
        """Record that `fault` matters for these files. Return whether to read them correctly."""
        assert fault in FAULTS
        self.faults.add(fault)
        return self.version == VERSION

    def refuse(self, fault: str, message: str) -> None:
        """Refuse a file that version 1 went on with."""
        if self.mends(fault):
            raise InputError(message)

    def note(self) -> str:
        """What a reader must know of a run's scores; empty if its files were read correctly."""
        if self.version == VERSION or not self.faults:
            return ""
        causes = "; ".join(FAULTS[fault] for fault in sorted(self.faults))
        return (
            f"This run's data was misread (data.reader_version is 1): {causes}. "
            "Train it again in a new folder for correct scores."
        )
