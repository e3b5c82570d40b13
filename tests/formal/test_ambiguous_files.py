"""A grammar or automaton is read as its writer meant, or refused."""

import json
import warnings
from pathlib import Path

import pytest
from helpers import ROOT

import pdabench

pytestmark = pytest.mark.usefixtures("cases")


def written(text, suffix="bnf"):
    Path(f"grammar.{suffix}").write_text(text)
    return f"grammar.{suffix}"


def alphabet(cli, path):
    done = cli("inspect", "--data.file", path, "--json")
    assert done.status == 0, done.err
    return set(json.loads(done.out)["alphabet"]) - {"<reduce>"}


def test_a_name_in_angle_brackets_needs_no_spaces_around_it(cli):
    assert alphabet(cli, "cases/files/glued.bnf") == {"[", "]", "x"}
    assert pdabench.PDA.from_file("cases/files/glued.bnf").accepts("[ [ x ] ]")


@pytest.mark.parametrize("word", ["epsilon", "eps", "EPSILON", "lambda", "ϵ"])
def test_a_word_for_nothing_is_no_terminal(cli, word):
    text = Path("cases/files/epsilon_word.bnf").read_text().replace("epsilon", word)
    assert alphabet(cli, written(text)) == {"x", "y"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("textbook.bnf", "spaces"),
        ("classes.gbnf", "digit+"),
        ("hash.bnf", "# starts a comment"),
        ("weights.bnf", "[0.5] seems to be a weight"),
    ],
)
def test_a_file_with_two_readings_is_refused_at_its_line(cli, name, cause):
    done = cli("inspect", "--data.file", f"cases/files/{name}")
    assert done.status == 2 and cause in done.err and f"{name}: line 1" in done.err


@pytest.mark.parametrize(
    "text",
    [
        "E -> E+T | T\nT -> a",
        "S -> (S)S | ε",
        "S -> 0S1 | 01",
        "<n> ::= <d> { <d> }\n<d> ::= 0 | 1",
        "<n> ::= [ - ] <d>\n<d> ::= 0 | 1",
        "<n> ::= <d>+\n<d> ::= 0 | 1",
        "<n> ::= ( a | b ) c",
        "<n> ::= ( a b ) *",
        "<d> ::= 0 | ... | 9",
        "<d> ::= a-z",
        "S -> a S b | c // the middle",
        "S -> a S b | T ;\nT -> c ;",
        'root ::= "a" [b-d]',
        'root ::= "a"+',
        'root ::= "a" "\\n"',
    ],
)
def test_other_notations_are_refused(cli, text):
    done = cli("inspect", "--data.file", written(text))
    assert done.status == 2 and "grammar.bnf" in done.err


@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("S -> a S b | c  # the middle", "a b c"),
        ("E -> E + T | T\nT -> ( E ) | id", "+ ( ) id"),
        ("<list> ::= [ <items> ]\n<items> ::= x | <list>", "[ ] x"),
        ("S -> 'epsilon' S | '#' | '[0.5]'", "epsilon # [0.5]"),
    ],
)
def test_plain_grammars_are_still_read(cli, text, symbols):
    assert alphabet(cli, written(text)) == set(symbols.split())


def test_a_gbnf_file_starts_at_root(cli):
    text = 'pair ::= "a" "b"\nroot ::= "(" pair ")"'
    assert alphabet(cli, written(text, "gbnf")) == {"(", ")", "a", "b"}


@pytest.mark.parametrize(("name", "part"), [("start_below.bnf", "List"), ("glued_push.yaml", "KK")])
def test_a_part_that_is_never_used_is_named(cli, name, part):
    done = cli("inspect", "--data.file", f"cases/files/{name}")
    assert done.status == 0 and "warning" in done.err and part in done.err


def test_a_jflap_move_that_reads_a_space_is_no_empty_move(cli):
    states = '<state id="0" name="p"><initial/></state><state id="1" name="q"><final/></state>'
    moves = "".join(
        f"<transition><from>{a}</from><to>{b}</to><read>{read}</read></transition>"
        for a, b, read in ((0, 1, " "), (1, 1, "a"))
    )
    text = f"<structure><type>fa</type><automaton>{states}{moves}</automaton></structure>"
    done = cli("inspect", "--data.file", written(text, "jff"))
    assert done.status == 2 and "space" in done.err


@pytest.mark.parametrize("path", sorted(ROOT.glob("languages/*")), ids=lambda path: path.name)
def test_the_shipped_languages_raise_no_doubt(path):
    with warnings.catch_warnings(action="error"):
        assert pdabench.PDA.from_file(path).annotate([])["next"][0]


def test_two_opening_brackets_may_be_one_terminal(tmp_path):
    (tmp_path / "pair.bnf").write_text("<a> ::= [{ <a> }] | x\n")
    assert pdabench.PDA.from_file("pair.bnf").accepts("[{ x }]")
