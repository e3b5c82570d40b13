"""The CPU's Adam against torch's own."""

import copy

import pytest
import torch
from torch import nn

from pdabench.training import adam


def optimizer_of(optimizers, name, weights):
    groups = [{"params": weights[:3]}, {"params": weights[3:], "lr": 0.3, "betas": (0.5, 0.9)}]
    return getattr(optimizers, name)(groups, 0.01, weight_decay=0.1, fused=True)


def take_steps(optimizer, weights, steps):
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for number, weight in enumerate(weights):
            # A layer may be skipped in some steps, and its weight then counts fewer.
            is_skipped = number == 1 and step % 3 == 0
            gradient = torch.randn(weight.shape, generator=generator, dtype=weight.dtype)
            weight.grad = None if is_skipped else gradient
        optimizer.step()


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_updates_and_stored_state_are_torchs_bit_for_bit(name):
    shapes = [(3, 4), (5,), (), (40, 2)]
    ours = [*map(nn.Parameter, [*map(torch.randn, shapes), torch.randn(3).double()])]
    theirs = copy.deepcopy(ours)
    quick, stock = optimizer_of(adam, name, ours), optimizer_of(torch.optim, name, theirs)
    for first in (0, 6):
        take_steps(quick, ours, range(first, first + 6))
        take_steps(stock, theirs, range(first, first + 6))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        our_state, their_state = copy.deepcopy([quick.state_dict(), stock.state_dict()])
        assert our_state["param_groups"] == their_state["param_groups"]
        torch.testing.assert_close(our_state["state"], their_state["state"], rtol=0, atol=0)
        quick.load_state_dict(their_state)
        stock.load_state_dict(our_state)


def test_step_hooks_run_once_and_the_closures_loss_is_returned():
    weights, calls = [nn.Parameter(torch.ones(2)) for _ in range(4)], []
    optimizer = optimizer_of(adam, "AdamW", weights)
    optimizer.register_step_pre_hook(lambda *_: calls.append("before"))
    optimizer.register_step_post_hook(lambda *_: calls.append("after"))

    def closure():
        calls.append("closure")
        (loss := sum(weights).sum()).backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure) == 8
    assert calls == ["before", "closure", "after"]
    assert (weights[0] < 1).all()
