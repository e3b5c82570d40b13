"""Decides whether a model holds a stack and acts on it, from its probes and swaps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import hypot
from statistics import fmean
from typing import NamedTuple

from scipy import stats

from pdabench.analysis.statistics import Estimate, estimate
from pdabench.runs.finished import FinishedRun
from pdabench.runs.probing import (
    COLUMNS,
    INPUT_SITE,
    STATE_SWAPS,
    Probing,
    slot_means,
    wilson_interval,
)
from pdabench.util.grouping import collected

_LEAST_GAIN, _SMALL_GAIN, _MOST_OF_THE_WAY = 0.02, 0.1, 0.5
_METHODS = {
    "slot": ("", ("random", "nothing")),
    "das": (", trained subspace", ("random", "nothing", "das_untrained")),
}
PROBE_RULE = (
    "A verdict takes the site where the model gains most on its strongest control. The input, "
    f"{INPUT_SITE}, never counts: a swap there only changes the string. A gain is clear if it is "
    f"over {_LEAST_GAIN} and over its margin. The verdict is then yes if it covers "
    f"{_MOST_OF_THE_WAY:.0%} of the way from the control to 1, or else partly. With no clear gain "
    f"it is no sign if gain and margin add up to less than {_SMALL_GAIN}, or else not decided. The "
    "margin allows for the number of strings or trials, and for the spread of the seeds. It is a "
    "threshold for these verdicts, and claims no level of confidence."
)


class Share(NamedTuple):
    """What one seed scored at one site, and what each control scored there."""

    score: float
    controls: Mapping[str, float]
    trials: int


class Verdict(NamedTuple):
    """A verdict, with its evidence from the site where the model gains most on its control."""

    word: str
    site: str = ""
    score: float | None = None
    control: str = ""
    control_score: float | None = None
    gain: Estimate | None = None
    trials: int | None = None
    """The number of test strings or of swaps, over all seeds."""
    margin: float | None = None
    """What the gain must exceed to be clear."""


def probings_of(runs: Iterable[FinishedRun]) -> dict[tuple[int, int], list[Probing]]:
    """Return the seeds' findings, grouped by the phase and the number of strings probed."""
    return dict(sorted(collected((p.key, p) for run in runs for p in run.probings).items()))


def holds_a_stack(findings: Sequence[Probing]) -> Verdict:
    """Judge whether probes can read the stack.

    The margin counts strings, since their positions are not independent.
    """
    sites = defaultdict(list)
    for finding in findings:
        strings = finding.strings.get("test", min(finding.strings.values()))
        for (site, probe, target), means in slot_means(finding.probes).items():
            if target == "slots from the top" and site != INPUT_SITE:
                controls = {name: means[name] for name in COLUMNS[1:]}
                sites[f"{site}, {probe}"].append(Share(means["accuracy"], controls, strings))
    return _best_of(sites)


def uses_a_stack(findings: Sequence[Probing]) -> Verdict:
    """Judge whether a swap of one slot changes the model's predictions as it should."""
    return _best_of(collected(_swap_shares(findings, {})))


def uses_the_state(findings: Sequence[Probing]) -> Verdict:
    """Judge whether a swap of the state changes the model's predictions as it should."""
    return _best_of(collected(_swap_shares(findings, STATE_SWAPS)))


def _swap_shares(
    findings: Sequence[Probing], names: Mapping[str, str]
) -> Iterator[tuple[str, Share]]:
    """Yield each seed's success at each site. `names` has a swap's stored name, if it differs."""
    for finding in findings:
        rows = {(row["site"], row["swap"]): row for row in finding.interventions}
        for site in dict.fromkeys(site for site, _ in rows if site != INPUT_SITE):
            for swap, (label, controls) in _METHODS.items():
                if row := rows.get((site, names.get(swap, swap))):
                    control_scores = {
                        control: control_row["success"]
                        for control in controls
                        if (control_row := rows.get((site, names.get(control, control))))
                    }
                    yield site + label, Share(row["success"], control_scores, row["trials"])


def _best_of(sites: Mapping[str, Sequence[Share]]) -> Verdict:
    """Return the verdict of the site with the largest gain on its control."""
    verdicts = (_verdict(site, shares) for site, shares in sites.items())
    return max(verdicts, key=lambda v: v.gain.mean if v.gain else 0, default=Verdict("not tested"))


def _verdict(site: str, shares: Sequence[Share]) -> Verdict:
    """Judge one site against its strongest control, by `PROBE_RULE`."""
    controls = collected(control for share in shares for control in share.controls.items())
    control = max(controls, key=lambda name: fmean(controls[name]))
    score, control_score = fmean(share.score for share in shares), fmean(controls[control])
    count = sum(share.trials for share in shares)
    # Newcombe's interval for a difference of two shares, on the side that faces 0.
    lowest = wilson_interval(round(score * count), count)[0]
    highest = wilson_interval(round(control_score * count), count)[1]
    gain = estimate([share.score - share.controls[control] for share in shares])
    assert gain is not None
    margin = hypot(score - lowest, highest - control_score)
    if gain.std is not None:
        margin = max(margin, float(stats.t.ppf(0.975, gain.seeds - 1)) * gain.std / gain.seeds**0.5)
    if gain.mean > max(_LEAST_GAIN, margin):
        word = "yes" if gain.mean >= _MOST_OF_THE_WAY * (1 - control_score) else "partly"
    else:
        word = "no sign" if gain.mean + margin < _SMALL_GAIN else "not decided"
    return Verdict(word, site, score, control, control_score, gain, count, margin)
