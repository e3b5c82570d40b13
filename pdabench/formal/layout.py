"""The width α(|Q| + m|S|) of the hidden vector, and which part of it each head reads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Windows:
    """`count` stretches of a vector, each `width` long and `shift` after the one before."""

    start: int
    width: int
    count: int = 1
    shift: int = 0

    @property
    def end(self) -> int:
        return self.start + (self.count - 1) * self.shift + self.width


@dataclass(frozen=True)
class Layout:
    """The state comes first, then the slots from the bottom up."""

    states: int
    slots: int
    slot_size: int
    alpha: float = 1

    @property
    def state_width(self) -> int:
        return max(1, round(self.alpha * self.states))

    @property
    def slot_width(self) -> int:
        return max(1, round(self.alpha * self.slot_size))

    @property
    def width(self) -> int:
        # A finite automaton has no slots, and is sized as if it had one.
        return self.state_width + max(1, self.slots) * self.slot_width

    def whole(self, count: int = 1) -> Windows:
        return Windows(0, self.width, count)

    def state_part(self) -> Windows:
        return Windows(0, self.state_width)

    def slot_parts(self) -> Windows:
        return Windows(self.state_width, self.slot_width, self.slots, self.slot_width)
