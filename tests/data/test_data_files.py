import json

import pytest

PARITY = ["--data.language", "parity"]
EVEN = [f"{number:b}" for number in range(1, 200) if f"{number:b}".count("0") % 2 == 0]


def generated(cli, tmp_path, *flags):
    done = cli("generate", *flags, "--out", "out", "--overwrite")
    assert done.status == 0, done.err
    files = {name: tmp_path / "out" / f"{name}.jsonl" for name in ("train", "val", "test")}
    return done.err, {
        name: list(map(json.loads, f.read_text().splitlines())) for name, f in files.items()
    }


def words(records, accepted=True, gap=""):
    return sorted(gap.join(r["tokens"]) for r in records if r["accepted"] == accepted)


def test_mlregtest_files_keep_their_splits_and_their_own_rejected_strings(cli, tmp_path):
    (tmp_path / "data").mkdir()
    contents = {
        "Train": "11\tTRUE\n10\tFALSE\n",
        "Dev": "00\tTRUE\n0\tFALSE\n",
        "TestSR": "11\tTRUE\n\tTRUE\n000\tFALSE\n\n",
    }
    for name, text in contents.items():
        (tmp_path / "data" / f"02.02.Zp.2.1.0_{name}.txt").write_text(text)
    warnings, splits = generated(cli, tmp_path, *PARITY, "--data.path", "data")
    assert [(words(s), words(s, False)) for s in splits.values()] == [
        (["11"], ["10"]),
        (["00"], ["0"]),
        (["", "11"], ["000"]),
    ]
    assert "1 strings are in both train and test" in warnings


def test_one_plain_file_is_cut_80_10_10_with_or_without_spaces(cli, tmp_path):
    outputs = []
    for gap in ("", " ", "\t"):
        (tmp_path / "strings.txt").write_text("".join(gap.join(word) + "\n" for word in EVEN) + gap)
        outputs.append(generated(cli, tmp_path, *PARITY, "--data.path", "strings.txt")[1])
    assert outputs[0] == outputs[1] == outputs[2]
    assert [len(words(split)) for split in outputs[0].values()] == [80, 10, 10]


@pytest.mark.parametrize(
    "files, cause",
    [
        (
            {"train.txt": "1\tTRUE\n\n10\tTRUE\n"},
            "train.txt:3: labelled accepted, but parity rejects it",
        ),
        (
            {"main.tok": "0\n0 0\n", "labels.txt": "0\n0\n"},
            "main.tok:2: labelled rejected, but parity accepts",
        ),
        ({"main.tok": "0\n0 0\n1\n", "labels.txt": "0\n1\n"}, "differ in length at line 3"),
        (
            {"train.jsonl": '{"tokens": ["0"], "accepted": true}'},
            "train.jsonl:1: labelled accepted",
        ),
        ({"train.jsonl": '{"tokens": []}\n{"tokens'}, "train.jsonl:2: not valid JSON"),
        ({"train.txt": "11\n121\n"}, "train.txt:2: '2' is not a symbol of parity"),
        ({"train.txt": "1" * 10_001}, "longer than the limit of 10,000 symbols"),
        ({"a_train.txt": "1", "b_train.txt": "1"}, "several training files"),
        ({"notes.txt": "1"}, "no file in"),
    ],
)
def test_a_bad_data_file_is_reported_with_its_line(cli, tmp_path, files, cause):
    (tmp_path / "data").mkdir()
    for name, text in files.items():
        (tmp_path / "data" / name).write_text(text)
    done = cli("generate", *PARITY, "--data.path", "data", "--out", "out")
    assert done.status == 2 and cause in done.err, done.err


def test_a_scan_split_is_picked_by_pattern_and_keeps_its_repeated_command(cli, tmp_path):
    others = [
        f"{verb} {way} {times}"
        for verb in ("walk", "run")
        for way in ("left", "right")
        for times in ("", "twice")
    ]
    for primitive in ("jump", "look"):
        for split, commands in (
            ("train", [primitive] * 12 + others),
            ("test", [f"{primitive} twice"]),
        ):
            lines = "".join(f"IN: {command} OUT: I_X\n" for command in commands)
            (tmp_path / f"tasks_{split}_addprim_{primitive}.txt").write_text(lines + "\n")
    for seed in range(4):
        splits = generated(
            cli, tmp_path, "--data.language", "scan", "--data.path", "tasks*jump*", "--seed", seed
        )[1]
        assert [len(words(split)) for split in splits.values()] == [18, 2, 1]
        assert words(splits["train"]).count("jump" + "<reduce>" * 4) == 12


def test_stored_tokens_are_not_given_the_reductions_that_they_lack(cli):
    line = '{"tokens": ["jump"], "accepted": false}\n'
    assert not json.loads(cli("annotate", "--data.language", "scan", "--json", stdin=line).out)[
        "accepted"
    ]


def test_flares_format_reads_back(cli, tmp_path):
    sizes = [f"--data.{name}_size=50" for name in ("train", "val", "test")]
    assert cli("generate", *sizes, "--format", "flare", "--out", "flare").status == 0
    direct, through = (
        generated(cli, tmp_path, *sizes)[1],
        generated(cli, tmp_path, "--data.path", "flare")[1],
    )
    for name in direct:
        assert all(
            words(direct[name], label) == words(through[name], label) for label in (True, False)
        )
