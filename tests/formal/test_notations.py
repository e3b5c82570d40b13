"""Automata, grammars and sweeps in other people's notations."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from brute_force import all_strings

from pdabench import PDA
from pdabench.experiments.sweep import read_sweep

QUICK = ("--trainer.max_steps", 1, "--model.hidden_size", 4, "--run_dir", "run")


def jflap(kind, *moves):
    """Each move is a source, a label, a pop, a push and a target."""
    states = '<state id="0"><initial/></state><state id="1"><final/></state>'
    tags = ("from", "read", "pop", "push", "to")
    rows = ("".join(f"<{t}>{v}</{t}>" for t, v in zip(tags, move, strict=True)) for move in moves)
    body = "".join(f"<transition>{row}</transition>" for row in rows)
    return f"<structure><type>{kind}</type><automaton>{states}{body}</automaton></structure>"


def version_8(kind, **parts):
    body = "".join(f'<structure type="{name}">{text}</structure>' for name, text in parts.items())
    return f'<structure type="editor_panel"><structure type="{kind}">{body}</structure></structure>'


def state(number, tag="state"):
    return f"<{tag}><name>q{number}</name><id>{number}</id></{tag}>"


def move_8(source, read, pop, push, target):
    stack = f"<pop>{pop}</pop><push>{push}</push>"
    ends = state(source, "from") + state(target, "to")
    return f"<transition><input>{read}</input>{stack}{ends}</transition>"


def is_matched(text):
    return text == "a" * (len(text) // 2) + "b" * (len(text) // 2)


def is_balanced(text):
    depths = np.cumsum([0, *(1 if c == "a" else -1 for c in text)])
    return depths.min() == depths[-1] == 0


FILES = {
    "nfa.jff": (
        jflap("fa", (0, "a", "", "", 0), (0, "b", "", "", 0), (0, "b", "", "", 1)),
        "[ab]*b",
    ),
    "words.jff": (
        jflap("fa", (0, "ab", "", "", 0), (0, "aab", "", "", 1), (1, "[a-b]", "", "", 1)),
        "(ab)*aab[ab]*",
    ),
    "end.jff": (
        jflap("pda", (0, "a", "", "K", 0), (0, "b", "K", "", 0), (0, "", "Z", "Z", 1)),
        is_balanced,
    ),
    "grammar.jff": (
        "<structure><type>grammar</type><production><left>S</left><right>aSb</right></production>"
        "<production><left>S</left><right/></production></structure>",
        is_matched,
    ),
    "pda.jflap": (
        version_8(
            "pda",
            state_set=state(0) + state(1),
            start_state=state(0),
            final_states=state(1),
            BOS_symbol="<value>$</value>",
            transition_set=move_8(0, "a", "", "K", 0)
            + move_8(0, "b", "K", "", 0)
            + move_8(0, "", "$", "", 1),
        ),
        is_balanced,
    ),
    "grammar.jflap": (
        version_8(
            "grammar",
            variable_alph="<symbol>rest</symbol><symbol>S</symbol>",
            start_var="<value>S</value>",
            production_set="<production><rhs>S b</rhs><lhs>rest</lhs></production><production>"
            "<rhs>a rest</rhs><lhs>S</lhs></production><production><rhs/><lhs>S</lhs></production>",
        ),
        is_matched,
    ),
    "g.cfg": ("# aⁿbⁿ\n%start S\nB → 'b'  # one\nS -> \"a\" S B\n  | \n", is_matched),
    "g.pcfg.txt": ("S -> S S [1e-1] | 'a' S 'b' [0.4] | '' [.5]", is_balanced),
    "g.lark": ('start: (A | "b" "b")+ "b"?\nA: "a"\n%import common.WS\n%ignore WS\n', "(a|bb)+b?"),
    "g.gr": ("# weights\n3\tW\ta\n1\tW\tb W # more\n1\tROOT\tW W\n", "b*ab*a"),
    "g.att": ("0\t1\ta\ta\t0.5\n1\t0\t<eps>\t<eps>\n1\t2\tb\n2\t0.1\n", "a+b"),
}


@pytest.mark.parametrize("saved", [str.encode, lambda t: t.replace("\n", "\r\n").encode("utf-16")])
@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_its_writer_meant(tmp_path, name, saved):
    text, meant = FILES[name]
    (tmp_path / name).write_bytes(saved(text))
    language, is_meant = (
        PDA.from_file(tmp_path / name),
        re.compile(meant).fullmatch if isinstance(meant, str) else meant,
    )
    for string in all_strings("ab", 6):
        assert language.accepts(string) == bool(is_meant("".join(string))), string


def test_an_end_check_leaves_the_labels_and_survives_saving(tmp_path):
    (tmp_path / "end.jff").write_text(FILES["end.jff"][0])
    PDA.from_file(tmp_path / "end.jff", m="unbounded").save(tmp_path / "saved.yaml")
    record = PDA.from_file(tmp_path / "saved.yaml", m="unbounded").annotate("a" * 7 + "b" * 7)
    assert record["accepted"] and record["stacks"][7] == ["K"] * 7 and sum(record["can_end"]) == 2


def test_weights_are_relative_and_a_terminal_may_be_two_words(cli):
    Path("g.gr").write_text(FILES["g.gr"][0])
    Path("g.pcfg").write_text("S -> 'ice cream' S [0.25] | 'ice' [0.75]")
    weighted, phrased = (
        json.loads(cli("annotate", "--data.file", name, "--json", stdin=text).out)
        for name, text in (("g.gr", "b a a"), ("g.pcfg", "ice cream ice"))
    )
    assert np.exp(weighted["log_probability"]) == pytest.approx(0.25 * 0.75 * 0.75)
    assert phrased["tokens"] == ["ice cream", "ice"] and phrased["accepted"]


def test_a_machine_too_large_to_count_by_depth_is_sampled_within_its_bound(cli, monkeypatch):
    monkeypatch.setattr("pdabench.formal.derivations.MAX_RULES_TIMES_DEPTH", 30)
    sizes = ("--data.train_size", 50, "--data.val_size", 9, "--data.test_size", 9)
    Path("end.jff").write_text(FILES["end.jff"][0])
    done = cli("generate", "--data.file", "end.jff", "--data.m", 4, *sizes, "--out", "out")
    records = list(map(json.loads, Path("out/train.jsonl").read_text().splitlines()))
    assert "too large to count by depth" in done.err
    assert [record["accepted"] for record in records] == [True, False] * 50
    assert max(len(stack) for record in records for stack in record["stacks"]) == 4


def spec_of_a_run():
    return json.loads(Path("run/vocabulary.json").read_text())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("%start S\nW -> 'a' [0.5] | 'b' [0.5]\nS -> W S [0.8] | W 'c' [0.2]", "a b c"),
        ("S -> 'a' S [0.4] | 'b' S [0.4] | [0.2]", "a b"),
        ("S -> W S [0.8] | W [0.2]\nW -> 'ice cream' [0.5] | 'tea' [0.5]", "ice cream tea"),
        ("S -> N N [1.0]\nN -> 'owls' [0.5] | 'bats' [0.5]", "bats owls"),
    ],
)
def test_parse_reads_a_pcfg_as_nltk_does(cli, text, words):
    Path("g.pcfg").write_text(text)
    sizes = ("--data.train_size", 20, "--data.val_size", 5, "--data.test_size", 5)
    flags = ("--task", "parse", "--parse.systems", "lstm", "--parse.min_count", 1)
    assert cli("fit", *flags, "--data.file", "g.pcfg", *sizes, *QUICK).status == 0
    assert " ".join(spec_of_a_run()["words"][1:]) == words


def test_a_treebank_may_escape_brackets_and_share_a_folder(cli):
    Path("bank").mkdir()
    Path("bank/a.mrg").write_text("".join(f"(S (X w{n}) (X \\)) (X \\())\n" for n in range(20)))
    Path("bank/a.txt").write_text("w0 ) (")
    flags = ("fit", "--task", "parse", "--parse.systems", "lstm", *QUICK)
    assert "*.mrg'" in cli(*flags, "--data.path", "bank").err
    assert cli(*flags, "--data.path", "bank/*.mrg").status == 0
    assert {"(", ")"} <= set(spec_of_a_run()["words"])


def test_two_columns_are_chosen_from_a_wider_table(cli):
    Path("t.tsv").write_text("".join(f"{n}\tB\ta{n} a\n" for n in range(20)))
    flags = (
        "fit",
        "--task",
        "transduce",
        "--transduce.systems",
        "ctc",
        "--data.path",
        "t.tsv",
        *QUICK,
    )
    assert "transduce.columns" in cli(*flags).err
    assert cli(*flags, "--transduce.columns", "3,2").status == 0
    assert spec_of_a_run()["outputs"] == ["", "B"] and "a" in spec_of_a_run()["inputs"]


@pytest.mark.parametrize("layout", ["bunch", "two files", "odd names"])
def test_arrays_as_people_save_them(cli, layout):
    images, labels = np.random.default_rng(0).random((30, 4, 4)), np.arange(30) % 3
    Path("d").mkdir()
    flags = ["fit", "--task", "grid", "--grid.systems", "cnn", "--data.path", "d", *QUICK]
    if layout == "bunch":
        np.savez("d/all.npz", data=images.reshape(30, -1), images=images, target=labels)
    elif layout == "two files":
        np.savez("d/images.npz", images), np.savez("d/labels.npz", labels)
    else:
        np.savez("d/all.npz", faces=images, ages=labels + 20, moods=labels)
        assert "faces, ages, moods. Or choose with grid.arrays" in cli(*flags).err
        flags += ["--grid.arrays", "faces,moods"]
    assert cli(*flags).status == 0 and list(map(str, spec_of_a_run()["classes"])) == ["0", "1", "2"]


@pytest.mark.parametrize(
    "macro", ["no_hyphens", "no_boolean_flags", "append_hydra", "override_hydra"]
)
def test_a_sweep_file_and_its_agent_give_the_same_trials(cli, macro):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    parameters = {
        "model.patience": {"values": ["None"]},
        "data.lookahead": {"value": True},
        "model.lr": {"distribution": "q_uniform", "min": 0.1, "max": 0.3, "q": 0.1},
    }
    command = ["${env}", "pdabench", "fit", f"${{args_{macro}}}"]
    Path("s.yaml").write_text(
        json.dumps({"method": "grid", "command": command, "parameters": parameters})
    )
    points = read_sweep("s.yaml").points()
    assert [point["model.lr"] for point in points] == [0.1, 0.2, 0.3]
    given = {"args": {key: {"value": value} for key, value in points[0].items()}}
    by_agent = cli("fit", *create_sweep_command_args(given)[f"args_{macro}"], "--print_config").out
    assert by_agent == cli("fit", "--config", json.dumps(points[0]), "--print_config").out
    assert "patience: null" in by_agent and cli("sweep", "s.yaml", "--dry_run").status == 0
