"""The stated speed baseline: oracle training on Dyck-(k,m) as a plain PyTorch loop.

It is laid out like the code released with the paper (every string padded to the longest, one
head call per stack slot, stock Adam, batch 256) but trains the three losses of equation 5 on real
tokens only. It has no Trainer, metrics or logging. Prints one JSON line.
"""

import argparse
import json
import random
import statistics
import time

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

IGNORE = -100


def dyck(k: int, m: int, max_length: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return inputs, next symbols and stacks; lengths are uniform over 2, 4, ..., max_length."""
    rng = random.Random(0)
    boundary = 2 * k
    inputs, symbols, stacks = [], [], []
    for _ in range(count):
        length = 2 * rng.randint(1, max_length // 2)
        tokens: list[int] = []
        stack: list[int] = []
        rows = [[0] * m]
        for left in range(length, 0, -1):
            can_open = len(stack) < min(m, left - 1)
            if can_open and (not stack or rng.random() < 0.5):
                stack.append(rng.randrange(k))
                tokens.append(stack[-1])
            else:
                tokens.append(k + stack.pop())
            rows.append([s + 1 for s in stack] + [0] * (m - len(stack)))
        pad = max_length - length
        inputs.append([boundary, *tokens] + [boundary + 1] * pad)
        symbols.append([*tokens, boundary] + [IGNORE] * pad)
        stacks.append(rows + [[IGNORE] * m] * pad)
    return torch.tensor(inputs), torch.tensor(symbols), torch.tensor(stacks)


def mlp(features: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(features, 2 * features), nn.Sigmoid(), nn.Linear(2 * features, classes)
    )


class Decoder(nn.Module):
    """A stock causal `nn.TransformerEncoder`.

    Its width must be a multiple of its 8 heads, so it runs at the next multiple, 48 for 41, and
    the heads read the first `width` features. pdabench's attention is 8 x 6 wide there too.
    """

    def __init__(self, inputs: int, width: int, max_length: int) -> None:
        super().__init__()
        self.width, wide = width, -(-width // 8) * 8
        self.widen = nn.Linear(inputs, wide)
        layer = nn.TransformerEncoderLayer(wide, 8, 32, dropout=0.1, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)
        angles = torch.arange(max_length + 1)[:, None] / 10_000 ** (torch.arange(0, wide, 2) / wide)
        self.positions = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        self.future = nn.Transformer.generate_square_subsequent_mask(max_length + 1)

    def forward(self, inputs: Tensor) -> tuple[Tensor]:
        hidden = self.encoder(self.widen(inputs) + self.positions, self.future, is_causal=True)
        return (hidden[..., : self.width],)


class Transformer(nn.Module):
    """Two of torch's own pre-norm layers, with 4 heads, GELU and no dropout. 44 wide for 41."""

    def __init__(self, inputs: int, width: int, max_length: int) -> None:
        super().__init__()
        self.width, wide = width, -(-width // 4) * 4
        self.widen = nn.Linear(inputs, wide)
        layer = nn.TransformerEncoderLayer(
            wide, 4, 2 * wide, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(wide), False)
        self.positions = nn.Parameter(torch.randn(max_length + 1, wide))
        self.future = nn.Transformer.generate_square_subsequent_mask(max_length + 1)

    forward = Decoder.forward


class Model(nn.Module):
    """Of width |Q| + m|S|, with |Q| = 1 and |S| = 2k + 2."""

    def __init__(self, k: int, m: int, forced: bool, backbone: str, max_length: int) -> None:
        super().__init__()
        self.m, self.forced, self.slot = m, forced, 2 * k + 2
        width = 1 + m * self.slot
        self.embed = nn.Embedding(2 * k + 2, 4 * k)
        self.backbone = (
            nn.LSTM(4 * k, width, batch_first=True)
            if backbone == "lstm"
            else (Transformer if backbone == "transformer" else Decoder)(4 * k, width, max_length)
        )
        self.symbol = mlp(width, 2 * k + 1)
        self.state = mlp(1 if forced else width, 1)
        self.stack = nn.ModuleList(
            mlp(self.slot if forced else width, self.slot) for _ in range(1 if forced else m)
        )

    def loss(self, inputs: Tensor, symbols: Tensor, stacks: Tensor) -> Tensor:
        hidden = self.backbone(self.embed(inputs))[0]
        if self.forced:
            state = self.state(hidden[..., :1])
            slots = [self.stack[0](part) for part in hidden[..., 1:].split(self.slot, -1)]
        else:
            state = self.state(hidden)
            slots = [head(hidden) for head in self.stack]
        states = symbols.clamp(max=0)
        return (
            cross_entropy(self.symbol(hidden).flatten(0, 1), symbols.flatten())
            + cross_entropy(state.flatten(0, 1), states.flatten())
            + cross_entropy(torch.stack(slots, 2).flatten(0, 2), stacks.flatten())
        )

    @torch.no_grad()
    def stack_exact(self, inputs: Tensor, symbols: Tensor, stacks: Tensor) -> float:
        """Under forced decomposition."""
        parts = self.backbone(self.embed(inputs))[0][..., 1:].unflatten(-1, (self.m, self.slot))
        right = (self.stack[0](parts).argmax(-1) == stacks).all(-1)
        return right[symbols != IGNORE].float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decomposition", choices=["forced", "latent"], default="forced")
    parser.add_argument(
        "--backbone", choices=["lstm", "transformer_decoder", "transformer"], default="lstm"
    )
    parser.add_argument("--until", type=float, help="stop at this held-out stack_exact")
    defaults = {"k": 3, "m": 5, "max_length": 40, "train_size": 50_000, "epochs": 3}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    torch.manual_seed(0)
    strings = dyck(args.k, args.m, args.max_length, args.train_size + 2_000)
    data, held_out = zip(
        *(column.split([args.train_size, 2_000]) for column in strings), strict=True
    )
    model = Model(args.k, args.m, args.decomposition == "forced", args.backbone, args.max_length)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    seconds = []
    for _ in range(args.epochs):
        start = time.perf_counter()
        for rows in torch.randperm(args.train_size).split(256):
            loss = model.loss(*(column[rows] for column in data))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)
        if args.until and model.stack_exact(*held_out) >= args.until:
            break
    tokens = int((data[1] != IGNORE).sum())
    report = {
        "train_tokens_per_second": tokens / statistics.median(seconds),
        "epoch_seconds": seconds,
        "threads": torch.get_num_threads(),
        "loss": loss.item(),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
