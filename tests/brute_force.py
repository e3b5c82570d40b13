"""A pushdown automaton run one configuration at a time. It shares no code with the engine."""

from functools import cache
from itertools import product


def all_strings(alphabet, longest):
    return [list(s) for length in range(longest + 1) for s in product(alphabet, repeat=length)]


class BruteForce:
    """A configuration is a state and a stack, top first."""

    def __init__(self, automaton):
        self.automaton = automaton
        self.live = cache(self._live)

    def content(self, stack):
        return stack[:-1] if stack[-1:] == (self.automaton.bottom,) else stack

    def move(self, configuration, symbol):
        state, stack = configuration
        for move in self.automaton.transitions:
            if (move.source, move.read, move.pop) == (state, symbol, stack[: len(move.pop)]):
                after = move.push + stack[len(move.pop) :]
                if len(self.content(after)) <= self.automaton.depth:
                    return move.target, after
        return None

    def accepting(self, configuration):
        state, stack = configuration
        if self.automaton.accept == "empty_stack":
            return not stack
        top = self.automaton.final_top
        return state in self.automaton.final and (top is None or stack[:1] == (top,))

    def chain(self, configuration):
        chain = [configuration]
        while (following := self.move(chain[-1], None)) is not None:
            chain.append(following)
            assert len(chain) < 10_000, "a loop of ε-moves"
        return chain

    def _live(self, configuration):
        seen, pending = {configuration}, [configuration]
        while pending:
            current = pending.pop()
            if self.accepting(current):
                return True
            following = {self.move(current, s) for s in (None, *self.automaton.alphabet)}
            pending += following - seen - {None}
            seen |= following
        return False

    def start(self):
        return self.automaton.initial, (self.automaton.bottom,)

    def annotate(self, tokens):
        record = {"tokens": tokens, "states": [], "stacks": [], "next": [], "can_end": []}
        configuration = self.start()
        for symbol in [*tokens, None]:
            chain = self.chain(configuration)
            state, stack = chain[-1]
            moves = {s: self.move(chain[-1], s) for s in self.automaton.alphabet}
            record["states"].append(self.automaton.labels.get(state, state))
            record["stacks"].append(list(reversed(self.content(stack))))
            record["next"].append([s for s, after in moves.items() if after and self.live(after)])
            record["can_end"].append(any(map(self.accepting, chain)))
            if symbol not in record["next"][-1]:
                return record | {"accepted": symbol is None and record["can_end"][-1]}
            configuration = moves[symbol]
        raise AssertionError

    def deepest(self, tokens):
        """Of an accepted string, up to the first configuration that accepts it."""
        visited, configuration = [], self.start()
        for symbol in tokens:
            visited += self.chain(configuration)
            configuration = self.move(visited[-1], symbol)
        closing = self.chain(configuration)
        visited += closing[: list(map(self.accepting, closing)).index(True) + 1]
        return max(len(self.content(stack)) for _, stack in visited)
