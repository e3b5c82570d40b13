"""`hf:MODEL_TYPE`: a randomly initialised `transformers` model of the given width and depth."""

from itertools import cycle, islice
from typing import Any

from torch import Tensor, nn

from pdabench.config.pretrained import hugging_face_library
from pdabench.errors import InputError, suggest

_HEADS = 4
_FEED_FORWARD_SIZES = (
    *("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"),
    *("moe_intermediate_size", "shared_expert_intermediate_size"),
)
_PATTERN_KEYS = (
    *("layer_types", "layers_block_type", "block_types", "attn_layer_period", "attn_layer_offset"),
)


class HuggingFaceBody(nn.Module):
    """A `transformers` model without its head. It takes vectors, or its tokenizer's ids."""

    causal = True

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @property
    def layers(self) -> nn.ModuleList | None:
        """The list of decoder layers, in which probes find the residual stream."""
        count = self.model.config.get_text_config().num_hidden_layers
        lists = (part for part in self.model.modules() if isinstance(part, nn.ModuleList))
        return next((layers for layers in lists if len(layers) == count), None)

    def check_length(self, tokens: int) -> None:
        """Refuse a string of more tokens than the model's context holds."""
        config = self.model.config.get_text_config()
        if 0 < (context := getattr(config, "max_position_embeddings", None) or 0) < tokens:
            name = config.name_or_path or f"hf:{config.model_type}"
            way = "" if config.name_or_path else ", or raise its max_position_embeddings"
            raise InputError(
                f"a string takes {tokens:,} tokens, and the context of {name} is {context:,}. "
                f"Lower data.max_length{way}."
            )

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Run the model with no attention mask: a causal one never sees the padding at the end."""
        self.check_length(inputs.shape[1])
        keywords = {"inputs_embeds" if inputs.is_floating_point() else "input_ids": inputs}
        output: Tensor = self.model(**keywords, use_cache=False).last_hidden_state
        return output


class HuggingFace(HuggingFaceBody):
    """A randomly initialised `transformers` model between input and output projections.

    By default its inner width is `hidden_size`, rounded up to a size that its heads divide.
    """

    def __init__(
        self,
        model_type: str,
        input_size: int,
        hidden_size: int,
        layers: int,
        every_kind_of_layer: bool = True,
        **arguments: Any,
    ) -> None:
        transformers = hugging_face_library("transformers", "model.backbone")
        defaults = _default_config(transformers, model_type)
        overrides = _known_arguments(defaults, arguments)
        sizes = _sizes(defaults, hidden_size, layers, overrides)
        config = type(defaults)(**sizes | overrides)
        if every_kind_of_layer and overrides.keys().isdisjoint(_PATTERN_KEYS):
            config = type(defaults)(
                **sizes | _alternating_layers(defaults, config, layers) | overrides
            )
        # The other mixture-of-experts implementations support only some widths.
        options = {"trust_remote_code": False, "experts_implementation": "eager"}
        super().__init__(
            transformers.AutoModelForCausalLM.from_config(config, **options).base_model
        )
        self.model.get_input_embeddings().requires_grad_(False)
        self.widen = nn.Linear(input_size, config.hidden_size)
        fits = config.hidden_size == hidden_size
        self.narrow = nn.Identity() if fits else nn.Linear(config.hidden_size, hidden_size)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return self.narrow(super().forward(self.widen(inputs), lengths))


def _default_config(transformers: Any, model_type: str) -> Any:
    """Return the default config of a model type, which must be a causal decoder of text."""
    causal = transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if model_type not in causal:
        raise InputError(
            f"model.backbone: transformers has no causal language model of the type "
            f"{model_type!r}. {suggest(model_type, causal, 4)}"
        )
    config = transformers.AutoConfig.for_model(model_type)
    if config.is_encoder_decoder or config.get_text_config() is not config:
        raise InputError(f"model.backbone: hf:{model_type} is more than a decoder of text")
    return config


def _layer_types(config: Any) -> dict[str, str]:
    """Return the first layer type of each family that a model has. All attention is one family."""
    types = getattr(config, "layers_block_type", None) or getattr(config, "layer_types", None)
    families: dict[str, str] = {}
    for name in types or ():
        is_attention = name.endswith("attention") and name != "linear_attention"
        families.setdefault("attention" if is_attention else name.partition("_")[0], name)
    return families


def _alternating_layers(defaults: Any, config: Any, layers: int) -> dict[str, Any]:
    """Return the config arguments that make a shallow hybrid alternate its layer types.

    The default pattern has attention in every fourth or eighth layer, so a shallow model would have
    none.
    """
    layer_types = _layer_types(defaults)
    if len(_layer_types(config)) >= len(layer_types):
        return {}
    if layers < len(layer_types):
        raise InputError(
            f"model.layers: hf:{defaults.model_type} has {len(layer_types)} kinds of layer, so it "
            "needs as many layers. For its first kind alone, set "
            "model.arguments.every_kind_of_layer false."
        )
    patterns: dict[str, dict[str, Any]] = {
        "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
        "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    }
    alternating = {"layer_types": list(islice(cycle(layer_types.values()), layers))}
    return patterns.get(defaults.model_type, alternating)


def _known_arguments(defaults: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Rename arguments to the config's own names, and refuse any that it would ignore."""
    known = [name for name in (*defaults.to_dict(), *defaults.attribute_map) if name[0] != "_"]
    for name in arguments:
        if name not in known:
            raise InputError(
                f"model.arguments: {type(defaults).__name__} has no argument {name}. "
                f"{suggest(name, known, 4)}"
            )
    return {defaults.attribute_map.get(name, name): value for name, value in arguments.items()}


def _sizes(defaults: Any, width: int, layers: int, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of this type's config that give it this width and depth."""
    fields = defaults.to_dict()

    def chosen(name: str, default: Any) -> Any:
        return overrides.get(defaults.attribute_map.get(name, name), default)

    heads = chosen("num_attention_heads", chosen("num_heads", _HEADS))
    # Rotary positions turn pairs of dimensions, and xLSTM's keys are half as wide as its heads.
    is_paired = "qk_dim_factor" in fields or (
        "rope_parameters" in fields and "head_dim" not in fields
    )
    unit = heads * (2 if is_paired else 1)
    inner = chosen("hidden_size", -(-width // unit) * unit)
    head_size = inner // heads + inner // heads % 2
    sizes = {
        "hidden_size": inner,
        "num_hidden_layers": layers,
        **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_heads"), heads),
        "head_dim": head_size,
        **dict.fromkeys(_FEED_FORWARD_SIZES, 2 * width),
        "is_decoder": True,
        # The inputs are vectors, so its own table of tokens is not used.
        "vocab_size": 1,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
    }
    of_this_type = {
        "mamba2": {
            "head_dim": chosen("expand", 2) * inner // heads,
            "n_groups": 1,
            "state_size": 16,
            "chunk_size": 32,
        },
        "gptj": {"rotary_dim": inner // heads // 2 * 2},
        "xlstm": {
            "embedding_dim": inner,
            "num_blocks": layers,
            "ffn_round_up_to_multiple_of": 1,
            # This implementation needs the length to be a multiple of the chunk size.
            "mode": "train",
            "chunk_size": 1,
        },
        "qwen3_next": {
            **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), head_size),
            **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), heads),
            "mlp_only_layers": list(range(layers)),
        },
        "opt": {"word_embed_proj_dim": inner},
    }
    sizes |= of_this_type.get(defaults.model_type, {})
    named = {defaults.attribute_map.get(name, name): value for name, value in sizes.items()}
    return {name: value for name, value in named.items() if name in fields}
