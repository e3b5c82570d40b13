"""The width α(|Q| + m|S|) of the hidden vector, and which part of it each head reads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Windows:
    """`count` slices of a vector, each `width` long and starting `shift` after the previous one."""

    start: int
    width: int
    count: int = 1
    shift: int = 0

    @property
    def end(self) -> int:
        return self.start + (self.count - 1) * self.shift + self.width


@dataclass(frozen=True)
class Layout:
    """The partition of the hidden vector: the state's dimensions first, then each slot's."""

    states: int
    slots: int
    slot_size: int
    alpha: float = 1
    total: int | None = None
    """A total width that overrides α. The slots get their proportion, and the state the rest."""

    @property
    def narrowest(self) -> int:
        """The least width that gives the state and each slot a dimension."""
        return 1 + max(1, self.slots)

    @property
    def state_width(self) -> int:
        if self.total is not None:
            return self.total - max(1, self.slots) * self.slot_width
        return max(1, round(self.alpha * self.states))

    @property
    def slot_width(self) -> int:
        if self.total is not None:
            usual = self.states + max(1, self.slots) * self.slot_size
            return max(1, self.total * self.slot_size // usual)
        return max(1, round(self.alpha * self.slot_size))

    @property
    def width(self) -> int:
        # A finite automaton has no slots, and is sized as if it had one.
        return self.state_width + max(1, self.slots) * self.slot_width

    def whole(self, count: int = 1) -> Windows:
        """Return `count` windows, each of which is the whole vector."""
        return Windows(0, self.width, count)

    def state_part(self) -> Windows:
        """Return the window of the state's dimensions."""
        return Windows(0, self.state_width)

    def slot_parts(self) -> Windows:
        """Return one window for each stack slot."""
        return Windows(self.state_width, self.slot_width, self.slots, self.slot_width)
