import tomllib
from importlib import metadata

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_every_pinned_library_runs_on_the_oldest_python_that_is_promised():
    oldest = PROJECT["requires-python"].removeprefix(">=") + ".0"
    pins = set((ROOT / "constraints.txt").read_text().lower().replace("_", "-").splitlines())
    pinned = [
        installed
        for installed in metadata.distributions()
        if f"{installed.name}=={installed.version}".lower().replace("_", "-") in pins
    ]
    needs = {
        package.name: SpecifierSet(package.metadata["Requires-Python"] or "") for package in pinned
    }
    assert needs and [name for name, versions in needs.items() if oldest not in versions] == []


def test_the_pins_are_within_the_declared_bounds():
    lines = (ROOT / "constraints.txt").read_text().lower().replace("_", "-").splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line and not line.startswith("#"))
    for required in map(Requirement, PROJECT["dependencies"]):
        assert required.specifier.contains(pins[required.name.replace("_", "-")]), required
