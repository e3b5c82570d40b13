"""Finds the linear subspaces that encode a slot or the state, from class means or by DAS."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from pdabench.interpret.probing.probed_model import Labelled, whitening
from pdabench.interpret.probing.trials import STATE, groups_of

_RIDGE = 1e-3
_FEWEST_POSITIONS = 30
# The smallest mean shift that counts, in standard deviations. Sampling noise gives directions even
# to a slot that is not encoded, and swapping along those would change something else.
_LEAST_SHIFT = 0.5
_STARTING_NOISE = 0.01
_GATE_START, _GATE_STEEPNESS = 1.0, 4


class MeanSubspaces:
    """For each group, the directions along which a slot or the state shifts the mean activation.

    The number of directions is one less than that of the stack symbols, or of `states` if given.
    """

    def __init__(self, vectors: Tensor, strings: Labelled, symbols: int, states: int = 0) -> None:
        self.vectors, self._symbols, self._state_count = vectors, symbols, states
        self.dimensions = min((states or symbols) - 1, vectors.shape[1])
        self._states, self._stacks = strings.states[strings.real], strings.stacks[strings.real]
        self._groups = groups_of(strings, of_state=bool(states))[strings.real]
        self._writes: dict[int, dict[int, Tensor]] = {}
        self._reads: dict[int, dict[int, Tensor]] = {}

    def project(self, differences: Tensor, keys: Tensor) -> Tensor:
        """Return the part of each difference that lies in its key's subspace.

        `differences` is (positions, size). `keys` is (positions, 2), with a group and a slot.
        """
        result = torch.zeros_like(differences)
        for key in keys.unique(dim=0):
            group, slot = key.tolist()
            if slot in (writes := self.directions(group)):
                rows = (keys == key).all(1)
                result[rows] = differences[rows] @ self._readers(group)[slot] @ writes[slot]
        return result

    def directions(self, group: int) -> dict[int, Tensor]:
        """Return, for each slot, (directions, size). A rare group has none."""
        if group not in self._writes:
            rows = self._groups == group
            self._writes[group] = self._regress(rows) if rows.sum() >= _FEWEST_POSITIONS else {}
        return self._writes[group]

    def _regress(self, rows: Tensor) -> dict[int, Tensor]:
        """Regress activations on all slots jointly, so that correlated slots do not confound."""
        stacks, vectors = self._stacks[rows].T, self.vectors[rows]
        labels = {
            slot: one_hot(symbols - 1, self._symbols)[:, 1:]
            for slot, symbols in enumerate(stacks)
            if symbols.all()
        }
        if self._state_count:
            labels[STATE] = one_hot(self._states[rows], self._state_count)[:, 1:]
        if not labels:
            return {}
        columns = torch.cat(list(labels.values()), 1).float()
        writes = torch.linalg.pinv(columns - columns.mean(0)) @ (vectors - vectors.mean(0))
        parts = writes.split([part.shape[1] for part in labels.values()])
        directions = dict(zip(labels, parts, strict=True))
        return {STATE: directions[STATE]} if self._state_count else directions

    def _readers(self, group: int) -> dict[int, Tensor]:
        """Return each slot's read-out matrix: its directions' pseudoinverse after whitening."""
        if group not in self._reads:
            white = whitening(self.vectors[self._groups == group], _RIDGE)
            self._reads[group] = {
                slot: white @ torch.linalg.pinv(writes @ white, atol=_LEAST_SHIFT)
                for slot, writes in self.directions(group).items()
            }
        return self._reads[group]


class TrainedSubspaces(nn.Module):
    """Geiger et al.'s distributed alignment search, with a subspace for each group and slot.

    Each is orthogonal once every feature has unit variance, and starts at the means' directions.
    A gate lets the search leave a group alone where its positions do not hold the slot.
    """

    def __init__(self, means: MeanSubspaces, keys: Iterable[Tensor]) -> None:
        super().__init__()
        scale = means.vectors.std(0, correction=0)
        self._scale = scale.clamp(min=1e-6 * float(means.vectors.abs().max()) + 1e-12)
        listed = torch.cat(list(keys)).unique(dim=0).tolist()
        self._places = {(group, slot): place for place, (group, slot) in enumerate(listed)}
        starts = _STARTING_NOISE * torch.randn(len(listed), len(scale), means.dimensions)
        gates = torch.full((len(listed),), -_GATE_START)
        for place, (group, slot) in enumerate(listed):
            if (writes := means.directions(group).get(slot)) is not None:
                axes, sizes, _ = torch.linalg.svd((writes / self._scale).T, full_matrices=False)
                gates[place] = _GATE_START if sizes[0] > _LEAST_SHIFT else -_GATE_START
                starts[place] += axes * (sizes > 1e-4 * sizes[0]) * len(scale) ** 0.5
        # Each entry is about 1 in size, so that one learning rate suits every width.
        self.bases = nn.Parameter(starts / starts.square().mean(1, keepdim=True).sqrt())
        self.gates = nn.Parameter(gates)

    def project(self, differences: Tensor, keys: Tensor) -> Tensor:
        """Project the differences onto the gated subspaces. A key unseen in training gives zero."""
        places = torch.tensor([self._places.get((g, slot), -1) for g, slot in keys.tolist()])
        used, which = places.unique(return_inverse=True)
        bases = torch.linalg.qr(self.bases[used]).Q[which]
        projected = ((differences / self._scale)[:, None] @ bases @ bases.mT)[:, 0]
        gates = (_GATE_STEEPNESS * self.gates[places]).sigmoid() * (places >= 0)
        return projected * self._scale * gates[:, None]
