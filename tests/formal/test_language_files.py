import json
import re
from itertools import groupby

import lark
import pytest
from automata.fa.dfa import DFA
from automata.fa.nfa import NFA
from automata.pda.dpda import DPDA
from brute_force import all_strings
from helpers import ROOT

from pdabench import PDA

AB = """\
start: on
final: [no]
transitions:
  - {from: on, read: 0, to: on, push: 01}
  - {from: on, read: 01, pop: 01, to: no}
"""


def annotations(cli, path, strings, *flags):
    text = "".join(" ".join(tokens) + "\n" for tokens in strings)
    done = cli("annotate", "--data.file", path, *flags, "--json", stdin=text)
    assert done.status == 0, done.err
    return list(map(json.loads, done.out.splitlines()))


def tomita3(word):
    runs = [(symbol, len(list(run)) % 2) for symbol, run in groupby(word)]
    return (("1", 1), ("0", 1)) not in zip(runs, runs[1:], strict=False)  # noqa: RUF007


def is_prefix_expression(tokens):
    text = "".join({"and": "2", "or": "2", "not": "1"}.get(token, "0") for token in tokens)
    while (shorter := re.sub("200|10", "0", text)) != text:
        text = shorter
    return text == "0"


DEFINITIONS = {
    "tomita1": lambda w: "0" not in w,
    "tomita2": lambda w: w == "10" * (len(w) // 2),
    "tomita3": tomita3,
    "tomita4": lambda w: "000" not in w,
    "tomita5": lambda w: w.count("0") % 2 == w.count("1") % 2 == 0,
    "tomita6": lambda w: (w.count("0") - w.count("1")) % 3 == 0,
    "tomita7": lambda w: bool(re.fullmatch("0*1*0*1*", w)),
    "odd_parity": lambda w: w.count("1") % 2 == 1,
    "majority": lambda w: w.count("1") > w.count("0"),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_shipped_binary_languages_equal_their_definitions(cli, name):
    strings = all_strings("01", 9)
    records = annotations(cli, f"languages/{name}.yaml", strings, "--data.m", 9)
    assert [r["accepted"] for r in records] == [DEFINITIONS[name]("".join(s)) for s in strings]


def test_boolean_prefix_expressions_equal_their_definition(cli):
    strings = all_strings(["and", "or", "not", "T", "F"], 5)
    records = annotations(cli, "languages/boolean_prefix.yaml", strings)
    assert [r["accepted"] for r in records] == list(map(is_prefix_expression, strings))


@pytest.mark.parametrize(
    "folder, flags",
    [
        ("marked-reversal", ["--data.file", "languages/marked_reversal.yaml", "--data.m", 50]),
        ("parity", ["--data.file", "languages/odd_parity.yaml"]),
        ("dyck-2-3", ["--data.k", 2, "--data.m", 3]),
    ],
)
def test_labels_and_masks_equal_flares(cli, public_data, tmp_path, folder, flags):
    """Reading checks every label; writing gives our masks in FLaRe's own format."""
    source = public_data / "flare" / folder
    done = cli("generate", *flags, "--data.path", source, "--format", "flare", "--out", "out")
    assert done.status == 0, done.err

    def masks(root):
        pairs = set()
        for path in root.rglob("main.tok"):
            labels, rows = (
                path.with_name(n).read_text().splitlines()
                for n in ("labels.txt", "next-symbols.jsonl")
            )
            accepted = [
                s
                for s, label in zip(path.read_text().splitlines(), labels, strict=True)
                if label == "1"
            ]
            pairs |= set(zip(accepted, rows, strict=True))
        return pairs

    assert masks(tmp_path / "out") == masks(source) and len(masks(source)) > 300


def in_abc(word):
    match = re.fullmatch("(a+b+)(c+)", word)
    return bool(match) and len(match[1]) == len(match[2])


@pytest.mark.parametrize(
    "name, alphabet, definition",
    [
        ("PDAExample1", "ab", lambda w: w and w == "a" * (len(w) // 2) + "b" * (len(w) // 2)),
        ("EmptyStack", "abc", in_abc),
        ("SmallestStringPDA", "abc", in_abc),
    ],
)
def test_usable_jflap_files_accept_the_right_strings_and_train(
    cli, public_data, name, alphabet, definition
):
    path, strings = public_data / "jflap" / f"{name}.jff", all_strings(alphabet, 8)
    accepted = [record["accepted"] for record in annotations(cli, path, strings)]
    assert accepted == [bool(definition("".join(s))) for s in strings]
    done = cli("fit", "--data.language", "file", "--data.file", path, "--trainer.max_epochs", 2)
    assert done.status == 0 and "stack_exact" in done.out, done.err


@pytest.mark.parametrize(
    "name, words",
    [
        ("NonDeterministicPDA", ["the language is empty", 'pops "a z"']),
        ("transitions", ["no initial state"]),
    ],
)
def test_unusable_jflap_files_get_their_cause(cli, public_data, name, words):
    done = cli("inspect", "--data.file", public_data / "jflap" / f"{name}.jff")
    assert done.status == 2 and all(word in done.err for word in [f"{name}.jff", *words]), done.err


def jflap(body, kind="fa", prolog=""):
    states = '<state id="0"><initial/></state><state id="1"><final/></state>'
    return f"{prolog}<structure><type>{kind}</type>{states}{body}</structure>"


NTH_FROM_THE_END = (
    "0 0 a\n0 0 b\n0 1 a\n"
    + "".join(f"{n} {n + 1} a\n{n} {n + 1} b\n" for n in range(1, 30))
    + "30"
)
READS_A = "<transition><from>0</from><to>1</to><read>a</read></transition>"


@pytest.mark.parametrize(
    "name, text, cause",
    [
        (
            "x.yaml",
            AB + "  - {from: no, to: up, push: A}\n  - {from: up, pop: A, to: no}",
            "loop of ε-moves",
        ),
        ("x.yaml", AB + "  - {from: no, to: no, push: A}", "loop of ε-moves"),
        ("x.yaml", AB.replace("start: on\n", ""), "no initial state"),
        ("x.yaml", AB.replace("pop: 01", "pop: B"), "the language is empty"),
        ("x.yaml", AB + "final: [on]", "x.yaml:6: the key final is repeated"),
        ("x.yaml", AB.replace("push:", "psuh:"), "line 4: unknown key 'psuh'. Did you mean push?"),
        ("x.yaml", AB.replace("[no]", "[noo]"), "line 2: no transition has the final state"),
        ("x.yaml", "alphabet: [0, 1]\n" + AB, "not in the alphabet"),
        ("x.yaml", AB + "  - {from: on, read: [a], to: on}\n" * 10_000, "the limit is 10,000"),
        ("x.yaml", "#" * 5_000_001, "larger than the limit"),
        (
            "x.jff",
            jflap(READS_A, prolog='<!DOCTYPE s [<!ENTITY e "a">]>'),
            "entities are not expanded",
        ),
        ("x.jff", jflap("<a>" * 99 + "</a>" * 99), "nested deeper"),
        ("x.jff", jflap(READS_A, "turing"), "type is turing"),
        ("x.jff", jflap(READS_A.replace(">a<", ">0,1<")), "reads '0,1'"),
        ("x.jff", jflap(READS_A)[:-5], "not valid XML"),
        ("x.jff", jflap(READS_A.replace(">a<", ">lambda<")), "for ε leave the field empty"),
        ("x.jff", jflap(READS_A).replace("<final/>", ""), "no state is final"),
        (
            "x.jff",
            jflap("<production><left>aS</left><right>b</right></production>", "grammar"),
            "not context-free",
        ),
        ("x.cfg", "S -> 'a' S | 'b'\nS -> 'a", "line 2: S -> 'a: Unterminated string"),
        ("x.cfg", "S -> a S b", "<a>, <b> has no rule. A terminal needs quotes"),
        ("x.pcfg", "S -> 'a' S [0.5] | 'b' [0.4]", "line 1: the rules of S sum to 0.9"),
        ("x.lark", 'start: "a" rest', "rest"),
        ("x.att", "0 1 a b\n1", "line 1: it reads a and writes b"),
        ("x.att", "0 1 a\n1\n--\n0 1 b", "line 3: a second automaton"),
        ("x.att", NTH_FROM_THE_END, "more than 1,000 states"),
        ("x.gr", "1 S a\nS b", "line 2: expected a weight"),
        ("x.tex", "\\node (a) {};", "NLTK (.cfg, .pcfg, .fcfg);"),
        ("x.bnf", '<list> ::= "x" <lsit> | ε', "<lsit> has no rule. Did you mean list?"),
        ("x.bnf", "<n> ::= <d>+\n<d> ::= 0 | 1", "EBNF"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(cli, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    done = cli("inspect", "--data.language", "file", "--data.file", name)
    assert done.status == 2 and name in done.err and cause in done.err, done.err


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("x.yaml", AB + "  - {from: on, pop: 01 Z, to: no}", "(line 4) and"),
        ("x.bnf", '<e> ::= "x"\n | <e> "+" <e>', 'shift/reduce conflict: before "+"'),
        ("x.bnf", "S -> A | B\nA -> x\nB -> x", 'reduce by <A> ::= "x" (line 2), or reduce by <B>'),
        ("x.bnf", "S -> S | x", "conflict"),
    ],
)
def test_a_file_with_no_single_run_says_why_it_has_no_labels(cli, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    done = cli("inspect", "--data.file", name)
    assert done.status == 0 and cause in done.out, done.err


SAVED_AS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "tabs and old mac lines": lambda text: re.sub(" +", "\t", text).replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(
    "name, text, strings",
    [
        ("x.yaml", AB, "0 0 01\n\n01\n"),
        (
            "x.jff",
            jflap(READS_A, prolog='\n<?xml version="1.0" encoding="UTF-8"?>\n'),
            "a\n\na a\n",
        ),
        ("x.bnf", (ROOT / "languages/arithmetic.bnf").read_text(), "x + y\n(x+y)*x\nx y\n"),
    ],
    ids=["yaml", "jflap", "bnf"],
)
def test_files_as_people_save_them_read_the_same(cli, tmp_path, saved, name, text, strings):
    outputs = []
    for encode in (str.encode, saved):
        (tmp_path / name).write_bytes(encode(text))
        outputs.append(cli("annotate", "--data.file", name, "--json", stdin=encode(strings)).out)
    assert outputs[0] == outputs[1] and json.loads(outputs[0].splitlines()[0])["accepted"]


def test_yaml_symbols_stay_text(cli, tmp_path):
    (tmp_path / "x.yaml").write_text(AB)
    (record,) = annotations(cli, "x.yaml", [["0", "01"]])
    assert (record["states"], record["stacks"]) == (["on", "on", "no"], [[], ["01"], []])


@pytest.mark.parametrize(
    "grammar, for_lark, terminals, longest",
    [
        (
            (ROOT / "languages/arithmetic.bnf").read_text(),
            'start: start "+" t | t\nt: t "*" f | f\nf: "(" start ")" | "x"',
            "x+*()",
            5,
        ),
        ("S -> S P | ε\nP -> ( S )", 'start: ("(" start ")")*', "()", 8),
        ("S -> A y | B z\nA -> x\nB -> x", 'start: "x" ("y" | "z")', "xyz", 3),
    ],
    ids=["arithmetic", "empty rule", "told apart by lookahead"],
)
def test_a_grammars_machine_accepts_what_an_earley_parser_does(
    cli, tmp_path, grammar, for_lark, terminals, longest
):
    (tmp_path / "g.bnf").write_text(grammar)
    earley, strings = lark.Lark(for_lark), all_strings(terminals, longest)

    def parses(tokens):
        try:
            return earley.parse("".join(tokens)) is not None
        except lark.LarkError:
            return False

    records = annotations(cli, "g.bnf", strings, "--data.m", 12)
    assert [record["accepted"] for record in records] == list(map(parses, strings))
    # The other way round: a sampled string has exactly the reductions that its words call for.
    pda = PDA.from_file(tmp_path / "g.bnf", m=12)
    for text in json.loads(cli("inspect", "--data.file", "g.bnf", "--data.m", 12, "--json").out)[
        "examples"
    ]:
        assert (
            pda.annotate([w for w in text.split() if "<reduce" not in w])["tokens"] == text.split()
        )


def test_a_grammars_stack_holds_its_symbols():
    record = PDA.from_file("languages/json_skeleton.bnf").annotate("[ num ]")
    assert record["tokens"] == ["[", "num", "<reduce>", "<reduce>", "]", "<reduce>", "<reduce>"]
    stacks = ["", "[", "[ num", "[ value", "[ elements", "[ elements ]", "array", "value"]
    assert [" ".join(stack) for stack in record["stacks"]] == stacks


def test_conversion_from_automata_lib_keeps_the_language(tmp_path):
    dpda = DPDA(
        states={"p", "q", "r"},
        input_symbols={"a", "b"},
        stack_symbols={"0", "1"},
        transitions={
            "p": {"a": {"0": ("p", ("1", "1", "0")), "1": ("p", "111")}, "b": {"1": ("q", "")}},
            "q": {"b": {"1": ("q", "")}, "": {"0": ("r", "")}},
        },
        initial_state="p",
        initial_stack_symbol="0",
        final_states=set(),
    )
    for original in (dpda, DFA.from_nfa(NFA.from_regex("(ab|b)*aa?"))):
        PDA.from_automata_lib(original, m=16).save(tmp_path / "saved.yaml")
        pda = PDA.from_file(tmp_path / "saved.yaml", m=16)
        verdicts = [original.accepts_input("".join(s)) for s in all_strings("ab", 6)]
        assert any(verdicts) and verdicts == list(map(pda.accepts, all_strings("ab", 6)))


def test_the_bound_and_the_kind_of_acceptance():
    moves = [("p", "a", "", "p", "A"), ("p", "b", "A", "p", ""), ("p", "c", "Z", "q", "")]
    assert [PDA(moves, "p", ["p"], m=2).accepts(w) for w in ("aa", "aaa", "c")] == [
        True,
        False,
        False,
    ]
    assert [PDA(moves, "p", m=2).accepts(w) for w in ("aa", "abc")] == [False, True]
    assert [PDA(moves, "p", ["p"], accept="either").accepts(w) for w in ("aa", "abc")] == [
        True,
        True,
    ]


def test_inspect_counts_and_draws(cli, tmp_path):
    flags = ["--data.k", 2, "--data.m", 2, "--data.max_length", 6, "--model.alpha", 2]
    facts = json.loads(cli("inspect", *flags, "--json", "--draw", "dyck.svg").out)
    assert facts["by_length"] == {"2": 2, "4": 2 * 4, "6": 4 * 8}
    assert facts["by_depth"] == {"1": 2 + 4 + 8, "2": 4 + 3 * 8}
    assert facts["hidden_size"] == 2 * (1 + 2 * 6) and "<svg" in (tmp_path / "dyck.svg").read_text()
    assert "42 of length 1 to 6" in cli("inspect", *flags).out


def test_a_run_keeps_its_automaton(cli, tmp_path):
    (tmp_path / "g.bnf").write_text((ROOT / "languages/arithmetic.bnf").read_text())
    sizes = [f"--data.{name}_size=100" for name in ("train", "val", "test")]
    assert (
        cli(
            "fit", "--data.file", "g.bnf", *sizes, "--trainer.max_epochs", 1, "--run_dir", "run"
        ).status
        == 0
    )
    (tmp_path / "g.bnf").unlink()
    stored = json.loads((tmp_path / "run/result.json").read_text())
    assert json.loads(cli("test", "run", "--json").out)["test"] == stored["test"]


def test_nested_tags_equal_their_definition(cli):
    def is_nested(tags):
        text, shorter = None, "".join(tags)
        while text != shorter:
            text, shorter = shorter, re.sub(r"<([abc])(text|done)*/\1", "done", shorter)
        return not text.replace("done", "")

    strings = [
        " ".join(tags).split() for tags in all_strings(["< a", "< b", "/ a", "/ b", "text"], 5)
    ]
    records = annotations(cli, "languages/tags.yaml", strings)
    assert [r["accepted"] for r in records] == list(map(is_nested, strings))
