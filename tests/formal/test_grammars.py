"""Any context-free grammar, against an enumeration that shares no code with the chart."""

import json
import math
from collections import Counter, defaultdict

import nltk
import numpy as np
import pytest
from brute_force import all_strings
from helpers import ROOT, annotate
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from pdabench.config.languages import LANGUAGES
from pdabench.config.resolve import resolve
from pdabench.data.language import language_of
from pdabench.formal.grammars.grammar import Grammar, GrammarLanguage
from pdabench.formal.grammars.rules import Production, Symbol
from pdabench.formal.strings import Strings

LONGEST = 5


def productions_of(rules):
    """Capitals are nonterminals."""
    return [
        Production(left, tuple(Symbol(c, not c.isupper()) for c in right), probability=p)
        for left, right, p in rules
    ]


def language_of_rules(rules):
    return GrammarLanguage.of("test", Grammar(productions_of(rules), "ab"), "")


def weights_by_iteration(rules, longest, beyond=False, rounds=400):
    """Each string's weight. With `beyond`, a longer one counts as its first `longest` symbols."""
    tables = defaultdict(dict)
    for _ in range(rounds):
        new = defaultdict(lambda: defaultdict(float))
        for left, right, weight in rules:
            partial = {"": weight}
            for part in right:
                joined = defaultdict(float)
                for text, p in partial.items():
                    for more, q in (tables[part] if part.isupper() else {part: 1}).items():
                        if beyond or len(text + more) <= longest:
                            joined[(text + more)[:longest]] += p * q
                partial = joined
            for text, p in partial.items():
                new[left][text] += p
        change = max(
            (abs(p / (tables[n].get(t) or p / 2) - 1) for n in new for t, p in new[n].items()),
            default=0,
        )
        tables = new
        if change < 1e-11:
            return tables["S"]
    return assume(False)


@st.composite
def grammars(draw):
    """Ambiguous, left-recursive, with ε and unit cycles, and with useless symbols."""
    rights = st.lists(st.text("aabbSSAB", max_size=3), min_size=1, max_size=3, unique=True)
    rules = []
    for left in "SAB":
        sides = [*draw(rights), *draw(st.lists(st.sampled_from(["a", "b", "ab", ""]), max_size=1))]
        weights = [draw(st.integers(1, 3)) * (1 if any(map(str.isupper, r)) else 4) for r in sides]
        rules += [(left, right, w / sum(weights)) for right, w in zip(sides, weights, strict=True)]
    return rules


@settings(max_examples=120)
@given(grammars())
def test_acceptance_masks_and_probabilities_equal_enumeration(rules):
    exact, prefixes = weights_by_iteration(rules, 4), weights_by_iteration(rules, 5, beyond=True)
    assume(prefixes)

    def mass(prefix):
        return sum(p for text, p in prefixes.items() if text.startswith(prefix))

    strings = all_strings("ab", 4)
    records = annotate(language_of_rules(rules), strings)
    plain = annotate(language_of_rules([(left, right, None) for left, right, _ in rules]), strings)
    for text, record, unweighted in zip(map("".join, strings), records, plain, strict=True):
        assert unweighted.items() <= record.items() and "log_probability" not in unweighted
        assert record["accepted"] == (text in exact) and "states" not in record
        viable = [text[:n] for n in range(len(text) + 1) if mass(text[:n])]
        assert record["next"] == [[s for s in "ab" if mass(prefix + s)] for prefix in viable]
        assert record["can_end"] == [prefix in exact for prefix in viable]
        for prefix, symbols, shares, end in zip(
            viable,
            record["next"],
            record["next_probabilities"],
            record["end_probability"],
            strict=True,
        ):
            assert shares == pytest.approx([mass(prefix + s) / mass(prefix) for s in symbols], 1e-5)
            assert sum(shares) + end == pytest.approx(1)
        wanted = pytest.approx(math.log(exact[text]), abs=1e-6) if text in exact else None
        assert record["log_probability"] == wanted


AMBIGUOUS = [("S", "SS", 0.3), ("S", "aSb", 0.2), ("S", "A", 0.5)]
AMBIGUOUS += [("A", "Aa", 0.3), ("A", "b", 0.4), ("A", "S", 0.1), ("A", "", 0.2)]
BALANCED = [("S", "aSbS", None), ("S", "", None)]


@pytest.mark.parametrize(("rules", "length"), [(AMBIGUOUS, 5), (BALANCED, 10)])
def test_sampled_frequencies_agree_with_enumeration(rules, length):
    weights = weights_by_iteration([(*rule[:2], rule[2] or 1) for rule in rules], length)
    weights = {text: p for text, p in weights.items() if len(text) == length}
    grammar = Grammar(productions_of(rules), "ab")
    drawn = grammar.draw(np.full(20_000, length), np.random.default_rng(0))
    counts, shares = Counter(map("".join, drawn.spell("ab"))), np.array(list(weights.values()))
    assert counts.keys() <= weights.keys()
    shares /= shares.sum()
    assert stats.chisquare([counts[text] for text in weights], 20_000 * shares).pvalue > 0.001
    every = Strings.from_lists([["ab".index(c) for c in text] for text in weights])
    assert np.exp(grammar.log_probabilities_given_length(every)) == pytest.approx(shares)


@pytest.mark.parametrize("name", [name for name in LANGUAGES if name.startswith("cfl/")])
def test_the_next_symbols_probabilities_multiply_to_the_strings(name):
    language = language_of(resolve({"data.language": name}).data, slots=5)
    lengths = np.flatnonzero(language.pcfg.has_strings(60))[-6:]
    strings = language.pcfg.draw(lengths, np.random.default_rng(0)).spell(language.alphabet)
    for record in annotate(language, strings):
        steps = zip(record["tokens"], record["next"], record["next_probabilities"], strict=False)
        shares = [row[symbols.index(token)] for token, symbols, row in steps]
        assert (
            record["accepted"]
            and min(min(row, default=1) for row in record["next_probabilities"]) > 0
        )
        logs = np.log([*shares, record["end_probability"][-1]])
        assert logs.sum() == pytest.approx(record["log_probability"])
        assert ("stacks" in record) == (name in ("cfl/marked-reversal", "cfl/dyck"))


def test_a_probability_below_the_range_of_a_double():
    language = language_of_rules([("S", "aS", 1e-5), ("S", "bS", 0.5), ("S", "", 0.5 - 1e-5)])
    (record,) = annotate(language, [["a"] * 100])
    assert record["log_probability"] == pytest.approx(100 * math.log(1e-5) + math.log(0.5 - 1e-5))
    assert record["next_probabilities"][-1] == pytest.approx([1e-5, 0.5])


def test_trees_that_are_only_just_finite_or_not_at_all():
    critical = Grammar(productions_of([("S", "SS", 0.5), ("S", "a", 0.5)]))
    growing = Grammar(productions_of([("S", "SS", 0.75), ("S", "a", 0.25)]))
    assert critical.finite_share == 1 and growing.finite_share == pytest.approx(1 / 3)


def test_a_sentences_probability_is_the_sum_over_nltks_parses(cli):
    path = ROOT / "languages/english.pcfg"
    sentence = "Kim sees the dog with a bird near the cats ."
    parses = list(
        nltk.InsideChartParser(nltk.PCFG.fromstring(path.read_text())).parse(sentence.split())
    )
    record = json.loads(cli("annotate", "--data.file", path, "--json", stdin=sentence).out)
    assert len(parses) > 2
    assert record["log_probability"] == pytest.approx(math.log(sum(p.prob() for p in parses)))


def test_work_past_the_limits_is_refused_at_once(cli):
    hardest = ("--data.language", "cfl/hardest-cfl", "--out", "out")
    assert "the limit is 1e+12" in cli("generate", *hardest, "--data.max_length", 1000).err
    assert "too long to parse" in cli("annotate", *hardest[:2], stdin=", " * 9000).err
