"""Protocols are presets of config keys. Training reads those keys, never the protocol's name."""

from pdabench.config.keys import DEFAULTS, Settings, settings_of
from pdabench.config.schema import Config

# One entry for each way in which the paper's released code differs from its text.
PUBLISHED_SWITCHES: dict[str, Settings] = {
    "frozen latent heads": {"model.freeze_latent_heads": True},
    "labels look ahead": {"data.lookahead": True},
    "padding is scored": {"data.score_padding": True},
    "test set holds the training set": {"data.splits": "overlapping"},
    "epoch picked on test": {"model.select_on": "test"},
    "dropout in evaluation": {"model.eval_dropout": True},
    "phases": {
        "model.phases": ["recognize", "lm", "pda", "lm", "recognize"],
        "model.continuous_phases": True,
    },
    "stopping": {
        "model.stopping": "accuracy_or_loss",
        "model.patience": 5,
        "model.pda_patience": 10,
        "trainer.max_epochs": 200,
    },
    "gradient clipping": {
        "trainer.gradient_clip_val": 0.5,
        "trainer.gradient_clip_algorithm": "value",
    },
    "head width": {"model.head_width": "max"},
    "sizes": {"model.sizes": "published"},
    "Transformer": {"model.transformer": "published"},
    "loss weights": {"model.loss_scale": "published"},
    "SCAN annotation": {"data.scan_annotation": "published"},
}

# `standard` leaves these to the config, so changing them does not modify it.
_OPEN_UNDER_STANDARD = (
    "model.phases",
    "model.patience",
    "model.pda_patience",
    "trainer.max_epochs",
    "trainer.gradient_clip_val",
    "trainer.gradient_clip_algorithm",
)


def preset(protocol: object, language: object) -> Settings:
    """Return the settings that a protocol fixes for a language."""
    published = {key: value for row in PUBLISHED_SWITCHES.values() for key, value in row.items()}
    if protocol != "published":
        return {key: DEFAULTS[key] for key in published if key not in _OPEN_UNDER_STANDARD}
    if language == "scan":
        return published | {"model.phases": ["lm", "pda", "lm"]}
    return published | {"data.scan_annotation": DEFAULTS["data.scan_annotation"]}


def modified_switches(config: Config) -> Settings:
    """Return the settings in which the config departs from its protocol's preset."""
    settings = settings_of(config)
    expected = preset(config.protocol, config.data.language)
    if "published" not in config.definition.protocols:
        del expected["model.stopping"]
    expected |= {key: DEFAULTS[key] for key in ("model.output_scale", "model.output_tanh")}
    return {key: settings[key] for key, value in expected.items() if settings[key] != value}
