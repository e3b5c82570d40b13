"""Models of `transformers`, fresh and pretrained. All but the last test make their own."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import built, fit_tiny, tiny, tiny_flags
from tokenizers import Tokenizer, models, pre_tokenizers

import pdabench
from pdabench.config.pretrained import hugging_face_library
from pdabench.errors import InputError
from pdabench.interpret.probing.probes import probe_all
from pdabench.models.pretrained import spell

transformers = hugging_face_library("transformers", "tests")
SMALL = {"data__train_size": 60, "data__val_size": 20, "data__test_size": 40}
ONE_TOKEN = {"model__separator": ""}
CHARACTERS = ["<s>", *"()[]abcxy. \n"]


def save_model(folder, kind="gpt2", **sizes):
    """Each character is a token."""
    tokenizer = Tokenizer(models.WordLevel({c: n for n, c in enumerate([*CHARACTERS, "?"])}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    marks = {"bos_token": "<s>", "eos_token": "<s>", "unk_token": "?"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **marks).save_pretrained(
        folder
    )
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "vocab_size": 15} | sizes
    sizes |= {"initializer_range": 0.5, "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), n_head=2, n_positions=64)


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(probe_all, "__defaults__", (3,))
    monkeypatch.setattr("pdabench.interpret.probing.probes.STEPS", 3)


def log_probability(model, text):
    ids = torch.tensor([[CHARACTERS.index(character) for character in ["<s>", *text]]])
    return model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None]).sum()


@pytest.mark.parametrize("kind", ["gpt2", "mamba"])
@pytest.mark.parametrize(
    "texts", [["(", "[", ")", "]"], ["abc", "abx", "y", "xa"]], ids=["one token", "several"]
)
@torch.no_grad()
def test_its_own_probabilities_equal_those_of_the_whole_texts(folder, tmp_path, kind, texts):
    folder = folder if kind == "gpt2" else save_model(tmp_path, kind)
    spelling = {} if "(" in texts else dict(zip(["(0", "(1", ")0", ")1"], texts, strict=True))
    settings = {"model__phases": [], "model__spelling": spelling | {"<start>": "a."}}
    _, module = built(tiny(model__pretrained=folder, **ONE_TOKEN, **settings))
    tokens = torch.tensor([[4, 0, 1, 3, 2], [4, 1, 3, 5, 5]])
    ours = module(tokens, torch.tensor([5, 3]))["symbol"]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()
    for row, time in (tokens < 5).nonzero().tolist():
        before = [*"a.", *"".join(texts[token] for token in tokens[row, 1 : time + 1])]
        wholes = [log_probability(model, [*before, *text]) for text in [*texts, ["<s>"]]]
        theirs = torch.stack(wholes) - log_probability(model, before)
        torch.testing.assert_close(ours[row, time], theirs, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_labels_attach_where_a_symbol_ends_and_the_twin_is_random(folder):
    encoder = built(tiny(model__pretrained=folder))[1].encoder
    tokens, lengths = torch.tensor([[4, 0, 1, 3]]), torch.tensor([4])
    model = transformers.AutoModel.from_pretrained(folder)
    ids = torch.tensor([[CHARACTERS.index(character) for character in ["<s>", *" ( [ ]"]]])
    theirs = model(ids, output_hidden_states=True)
    torch.testing.assert_close(encoder(tokens, lengths), theirs.last_hidden_state[:, ::2])
    sites = encoder.trace(tokens, lengths)[1]
    torch.testing.assert_close(sites["layer 1"], theirs.hidden_states[1][:, ::2])
    shifted = encoder.trace(tokens, lengths, {"layer 1": torch.eye(4, 16)[None]})[1]
    torch.testing.assert_close(shifted["layer 1"], sites["layer 1"] + torch.eye(4, 16))
    twins = zip(
        encoder.backbone.parameters(), encoder.untrained().backbone.parameters(), strict=True
    )
    assert not any(torch.allclose(ours, fresh) for ours, fresh in twins if ours.ndim > 1)


def test_as_it_is_it_is_scored_tested_probed_and_reported(cli, folder):
    flags = tiny_flags(model__pretrained=folder, **SMALL, **ONE_TOKEN)
    fitted = cli("fit", *flags, "--model.phases", "[]", "--run_dir", "run")
    assert fitted.status == 0 and "as it is, seed 0" in fitted.out
    result = pdabench.load("run").result
    assert "close_accuracy" in result["baseline"] and result["phases"][0]["epochs"] == 0
    assert json.loads(cli("test", "run", "--json").out)["test"] == result["test"]
    found = json.loads(cli("probe", "run", "--json").out)
    assert {row["site"] for row in found["interventions"]} == {"layer 0", "layer 1"}
    assert cli("report", "run", "--out", "page.html").status == 0
    page = Path("page.html").read_text()
    assert "history is missing" not in page and "(as it is)" in page and "(latent)" not in page
    assert len(pdabench.results("run"))


@pytest.mark.parametrize("finetune", [False, True])
def test_a_run_keeps_the_weights_only_if_it_trains_them(cli, folder, finetune):
    settings = {"model__finetune": finetune, "model__phases": ["oracle"], **SMALL}
    result = fit_tiny("run", model__pretrained=folder, **settings)
    first, last = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert last["train/stack_loss"] < first["train/stack_loss"]
    for path in Path("run/checkpoints").glob("*.ckpt"):
        assert (b"wte.weight" in path.read_bytes()) == finetune
    original = transformers.AutoModel.from_pretrained(folder).h[0].mlp.c_fc.weight
    assert pdabench.load("run").backbone().layers[0].mlp.c_fc.weight.equal(original) != finetune
    assert result["config"]["model"]["revision"].startswith("sha256:")
    assert result["config"]["model"]["decomposition"] == ("forced" if finetune else "latent")
    assert pdabench.load("run").test()["test"] == result["test"]


def test_a_run_refuses_other_weights_than_it_had(cli, folder):
    shutil.copytree(folder, "model")
    fit_tiny("run", model__pretrained="model", model__phases=[], **SMALL, **ONE_TOKEN)
    save_model("model", n_head=4)
    assert "have changed" in cli("test", "run").err


def test_its_own_code_runs_only_if_allowed(cli, folder, monkeypatch, tmp_path):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    shutil.copytree(folder, "model")
    Path("model/own.py").write_text(
        "import pathlib, transformers\n"
        f"pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Config(transformers.GPT2Config): model_type = 'own'\n"
        "class Model(transformers.GPT2LMHeadModel): config_class = Config\n"
    )
    config = json.loads(Path("model/config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    Path("model/config.json").write_text(json.dumps(config | {"model_type": "own"}))
    flags = tiny_flags(model__pretrained="model", model__phases=[], **SMALL, **ONE_TOKEN)
    assert "set model.trust_remote_code" in cli("fit", *flags).err and not Path("ran").exists()
    assert cli("fit", *flags, "--model.trust_remote_code", "true", "--run_dir", "run").status == 0
    assert Path("ran").exists() and cli("test", "run").status == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    assert "--trust_code" in cli("test", "run").err


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data__max_length": 40}, "a string takes 81 tokens, and the context of"),
        ({"model__spelling": {"(9": "a"}}, "has no symbol '(9'"),
        ({"model__spelling": {"(0": "a", "(1": "ab"}}, "could not tell them apart"),
        ({"model__spelling": {"(0": "q"}}, "has no tokens for ' q'"),
        ({"model__pretrained": "./nowhere"}, "no such folder"),
        ({"model__pretrained": "not a name"}, "could not be fetched"),
        ({"model__pretrained": None, "model__phases": []}, "must not be empty"),
        ({"model__pretrained": None, "model__backbone": "hf:lama"}, "Did you mean llama?"),
        (
            {
                "model__pretrained": None,
                "model__backbone": "hf:gpt2",
                "model__arguments": {"head": 1},
            },
            "GPT2Config has no argument head",
        ),
    ],
)
def test_bad_settings_are_refused_before_a_run_begins(cli, folder, changes, cause):
    done = cli("fit", *tiny_flags(**{"model__pretrained": folder} | changes), "--run_dir", "run")
    assert done.status == 2 and cause in done.err and not Path("run").exists()


def test_a_chat_model_gets_each_string_as_its_reply(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = "<s>a\n<s>{{ 'b\n' if add_generation_prompt }}"

    def start(**changes):
        tokens = spell(tokenizer, {"open": "(", "close": ")"}, tiny(**changes).model).start
        return "".join(CHARACTERS[token] for token in tokens)

    assert start(model__pretrained=folder) == "<s>a\n<s>b\n"
    assert start(model__pretrained=folder, model__chat_template=False) == "<s>"
    # Here the start token begins the whole text, as in pretraining.
    tokenizer.chat_template = "<s>a\nb\n"
    assert start(model__pretrained=folder) == "<s>"


def test_a_masked_language_model_is_refused(tmp_path):
    folder = save_model(tmp_path, "bert", num_attention_heads=2, intermediate_size=8)
    with pytest.raises(InputError, match="is not causal"):
        built(tiny(model__pretrained=folder))


def test_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pdabench\[transformers\]"):
        built(tiny(model__backbone="hf:gpt2"))


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "mamba2", "qwen3_next", "xlstm"])
def test_a_fresh_model_of_each_family_passes_the_checks_at_any_width(kind):
    _, module = built(tiny(model__backbone=f"hf:{kind}", model__hidden_size=21, model__layers=2))
    assert list(module.eval().encoder.sites().patched) == ["layer 0", "layer 1"]


def test_a_fresh_model_trains_with_its_own_arguments(cli):
    arguments = {"num_attention_heads": 2, "intermediate_size": 7}
    settings = {"model__arguments": arguments, "model__phases": ["oracle"], **SMALL}
    result = fit_tiny("run", model__backbone="hf:llama", **settings)
    assert pdabench.load("run").backbone().layers[0].mlp.up_proj.out_features == 7
    assert pdabench.load("run").test()["test"] == result["test"]


@pytest.mark.slow
def test_distilgpt2_is_pinned_to_a_commit_and_knows_its_brackets(cli):
    name = "distilbert/distilgpt2"
    try:
        transformers.AutoModelForCausalLM.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    result = fit_tiny("run", model__pretrained=name, model__phases=[], **SMALL)
    assert len(result["config"]["model"]["revision"]) == 40
    assert result["test"]["close_accuracy"] > 0.75
    assert sum(path.stat().st_size for path in Path("run").rglob("*")) < 1e6
