"""`pdabench predict` for the paper's task: what the heads say of a user's strings."""

from collections.abc import Callable, Collection, Iterator
from typing import IO, Any

import torch

from pdabench.data.lines import typed_lines
from pdabench.data.tokenizer import Tokenizer
from pdabench.formal.languages import Language
from pdabench.models.network import Network


def predictions(
    language: Language,
    heads: Collection[str],
    network_for: Callable[[str], Network],
    stream: IO[bytes],
    name: str,
) -> Iterator[dict[str, Any]]:
    automaton, tokenizer = language.automaton, Tokenizer(language)
    for line in typed_lines(stream, name, automaton.symbol_codes):
        codes = tokenizer.encode(line.words, f"{name}:{line.number}", not line.is_whole)
        inputs = torch.tensor([[len(automaton.alphabet), *codes]])
        record: dict[str, Any] = {"tokens": [automaton.alphabet[code] for code in codes]}
        for head in heads:
            network = network_for(head)
            logits = network.head(head)(network(inputs, torch.tensor([inputs.shape[1]]))[0])
            best = logits.argmax(1).T.tolist()
            if head == "recognize":
                record["acceptance"] = logits[0, :, -1].softmax(0)[1].item()
            elif head == "symbol":
                record["likeliest_next"] = [_name(automaton.alphabet, b, "<end>") for (b,) in best]
            elif head == "state":
                record["states"] = [_name(automaton.state_labels, b, "?") for (b,) in best]
            else:
                labels = ("", *automaton.slot_labels)
                record["stacks"] = [[_name(labels, b, "?") for b in row if b] for row in best]
        yield record


def _name(names: tuple[str, ...], code: int, beyond: str) -> str:
    return names[code] if code < len(names) else beyond
