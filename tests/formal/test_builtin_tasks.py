"""The built-in tasks, against independent answers and their published distributions."""

import re
from collections import Counter
from itertools import accumulate, pairwise, permutations
from types import SimpleNamespace

import numpy as np
import pytest

from pdabench.formal.answers import BulkTask, TaskLanguage
from pdabench.formal.builtin import chomsky
from pdabench.formal.builtin.recall import MQAR, FlipFlop


def draw(task, length, count):
    rng = np.random.default_rng(0)
    return [task.sample(rng, length) for _ in range(count)]


def questions(task, length, count):
    return ["".join(inputs).rstrip("_") for inputs, _ in draw(task, length, count)]


def assert_shares(values, expected):
    """Assert that exactly these values occur, each within 4.5 standard errors of its share."""
    counts = Counter(values)
    total = counts.total()
    assert set(counts) == set(expected)
    for value, share in expected.items():
        assert abs(counts[value] / total - share) <= 4.5 * (share * (1 - share) / total) ** 0.5


def uniform(values):
    return dict.fromkeys(values, 1 / len(values))


def evaluate(expression):
    return str(eval(expression) % 5)


def solve(equation):
    left, right = equation.split("=")
    (solution,) = (x for x in "01234" if evaluate(left.replace("x", x)) == right)
    return solution


def final_stack(question):
    text = question.replace("PUSH", "").replace("POP", "p")
    while re.search("[01]p", text):
        text = re.sub("[01]p", "", text)
    return text.lstrip("p")[::-1] + "$"


def missing_bit(question):
    text = question.rstrip("#")
    (bit,) = (b for b in "01" if re.fullmatch(r"(.+)\1", text.replace("?", b)))
    return bit


def binary_result(question):
    return bin(eval(re.sub("[01]+", lambda bits: "0b" + bits[0][::-1], question)))[:1:-1] + "$"


def square_root(question):
    root = ""
    for rest in reversed(range(-(-len(question) // 2))):
        root += "1" if (int(root + "1", 2) << rest) ** 2 <= int(question, 2) else "0"
    return root


def end_of_walk(moves):
    return str(sum("<=>".index(move) - 1 for move in moves) % 5)


def odds_first(question):
    return "".join(question[i] for i in sorted(range(len(question)), key=lambda i: i % 2 == 0))


# Each task's answer to a question, and its numbers of blanks at lengths 3, 8, 41 and 500.
LENGTHS = (3, 8, 41, 500)
SINGLE = (1, 1, 1, 1)
DEFINITIONS = {
    chomsky.EvenPairs: (lambda q: str(sum(a != b for a, b in pairwise(q)) % 2), SINGLE),
    chomsky.ParityCheck: (lambda q: str(int(q, 2).bit_count() % 2), SINGLE),
    chomsky.CycleNavigation: (end_of_walk, SINGLE),
    chomsky.ModularArithmetic: (evaluate, SINGLE),
    chomsky.StackManipulation: (final_stack, (4, 9, 42, 501)),
    chomsky.ReverseString: (lambda q: "".join(reversed(q)), LENGTHS),
    chomsky.ModularArithmeticBrackets: (evaluate, SINGLE),
    chomsky.SolveEquation: (solve, SINGLE),
    chomsky.DuplicateString: (lambda q: q + q, (6, 16, 82, 1000)),
    chomsky.MissingDuplicate: (missing_bit, SINGLE),
    chomsky.OddsFirst: (odds_first, LENGTHS),
    chomsky.BinaryAddition: (binary_result, (4, 9, 42, 501)),
    chomsky.BinaryMultiplication: (binary_result, LENGTHS),
    chomsky.ComputeSqrt: (square_root, (2, 4, 21, 250)),
    chomsky.BucketSort: (lambda q: "".join(d * q.count(d) for d in "01234"), LENGTHS),
}
ALL_TASKS = [*DEFINITIONS, MQAR, FlipFlop]


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_the_right_answer_stands_on_the_first_blanks(kind):
    answer_to, blank_counts = DEFINITIONS[kind]
    for length, blanks in zip(LENGTHS, blank_counts, strict=True):
        is_rounded = kind is chomsky.ModularArithmetic and length % 2 == 0
        size = length - 1 if is_rounded else length
        for inputs, targets in draw(kind(), length, 40):
            assert inputs[size:] == ["_"] * blanks
            answer = answer_to("".join(inputs[:size]))
            assert targets == [None] * size + list(answer) + [None] * (blanks - len(answer))


@pytest.mark.parametrize("kind", [*DEFINITIONS, FlipFlop])
def test_a_task_uses_exactly_the_names_that_it_declares(kind):
    task = kind()
    examples = draw(task, 9, 200)
    assert {symbol for inputs, _ in examples for symbol in inputs} == set(task.symbols)
    assert {target for _, targets in examples for target in targets} == {*task.answers, None}


@pytest.mark.parametrize("kind", ALL_TASKS)
def test_a_task_repeats_from_its_shortest_length_to_5000(kind):
    shortest = getattr(kind(), "min_length", 1)
    for length in (shortest, shortest + 1, 5000):
        first, second = (list(map(list, draw(kind(), length, 1)[0])) for _ in range(2))
        inputs, targets = first
        assert len(inputs) == len(targets) >= length - 1
        assert first == second
    with pytest.raises(ValueError, match=f"at least {shortest}, but got {shortest - 1}"):
        draw(kind(), shortest - 1, 1)


@pytest.mark.parametrize(
    "task",
    [
        *(kind() for kind in ALL_TASKS if issubclass(kind, BulkTask)),
        chomsky.ParityCheck("grazzi"),
        chomsky.ModularArithmetic("grazzi"),
        chomsky.ModularArithmeticBrackets("grazzi", multiply=False),
        MQAR(64, length_per_pair=4, random_filler=True),
    ],
    ids=lambda task: type(task).__name__,
)
def test_many_examples_at_once_are_those_of_one_call_each(task):
    lengths = np.random.default_rng(0).integers(getattr(task, "min_length", 1), 42, size=100)
    one_by_one = SimpleNamespace(
        symbols=task.symbols, answers=task.answers, sample=lambda *call: task.sample(*call)
    )
    in_bulk, singly = (TaskLanguage.of("task", kind).digest(lengths) for kind in (task, one_by_one))
    assert in_bulk == singly


@pytest.mark.parametrize("kind", [k for k in ALL_TASKS if issubclass(k, BulkTask) and k != MQAR])
def test_a_task_that_declares_further_names_or_borrows_sample_keeps_its_examples(kind):
    def spelled(task):
        language = TaskLanguage.of("task", task)
        drawn = language.draw(np.full(20, 12), np.random.default_rng(0))
        symbols, answers = np.array(language.symbols), np.array(language.answers)
        return symbols[drawn.tokens].tolist(), answers[drawn.targets[drawn.has_target]].tolist()

    plain, extended = kind(), kind()
    extended.symbols, extended.answers = ("#", *plain.symbols), ("?", *plain.answers)
    borrowing = SimpleNamespace(symbols=plain.symbols, answers=plain.answers, sample=plain.sample)
    assert plain.can_draw_in_bulk
    assert spelled(extended) == spelled(borrowing) == spelled(plain)


def test_a_subclass_of_a_built_in_task_is_drawn_by_its_own_sample():
    class OddParity(chomsky.ParityCheck):
        def sample(self, rng, length):
            inputs, targets = super().sample(rng, length)
            return inputs, [*targets[:-1], "10"[int(targets[-1])]]

    drawn = TaskLanguage.of("task", OddParity()).draw(np.full(20, 5), np.random.default_rng(0))
    assert (drawn.targets[:, -1] == 1 - drawn.tokens[:, :-1].sum(axis=1) % 2).all()


@pytest.mark.parametrize(
    ("kind", "length", "expected"),
    [
        (chomsky.StackManipulation, 1, ["0__ .0$", "1__ .1$"]),
        (chomsky.SolveEquation, 2, ["00_ ..0"]),
        (chomsky.MissingDuplicate, 1, ["1_ .1"]),
        (chomsky.MissingDuplicate, 3, ["?0#_ ...0", "?1#_ ...1", "0?#_ ...0", "1?#_ ...1"]),
        (chomsky.BinaryAddition, 1, ["0__ .0$"]),
        (chomsky.BinaryAddition, 2, ["00___ ..0$.", "10___ ..1$.", "01___ ..01$"]),
        (chomsky.BinaryMultiplication, 1, ["0_ .$"]),
        (chomsky.BinaryMultiplication, 2, ["00__ ..0$", "10__ ..0$", "01__ ..0$"]),
        (chomsky.ComputeSqrt, 2, ["01_ ..1", "10_ ..1", "11_ ..1"]),
    ],
)
def test_the_shortest_examples_are_the_authors(kind, length, expected):
    lines = [
        "".join(inputs) + " " + "".join(target or "." for target in targets)
        for inputs, targets in draw(kind(), length, 400)
    ]
    assert_shares(lines, uniform(expected))


@pytest.mark.parametrize(
    ("kind", "sizes", "answer_to"),
    [
        (chomsky.ParityCheck, [2, 3, 4, 38, 39], lambda q: str(q.count("1") % 2)),
        (chomsky.ModularArithmetic, [2, 2, 4, 38, 38], lambda q: evaluate(q[:-1])),
        (chomsky.ModularArithmeticBrackets, [3, 3, 3, 37, 38], lambda q: evaluate(q[:-1])),
    ],
)
def test_grazzis_form_has_no_blank_and_counts_the_answer(kind, sizes, answer_to):
    task = kind(form="grazzi")
    for length, size in zip([3, 4, 5, 39, 40], sizes, strict=True):
        for inputs, targets in draw(task, length, 30):
            assert len(inputs) == size
            assert set(inputs) <= set(task.symbols) - {"_"}
            assert (inputs[-1] == "=") == (kind is not chomsky.ParityCheck)
            assert targets == [None] * (size - 1) + [answer_to("".join(inputs))]


def test_arithmetic_draws_digits_and_operators_independently():
    expressions = [a + sign + b for a in "01234" for sign in "+-*" for b in "01234"]
    assert_shares(questions(chomsky.ModularArithmetic(), 3, 5000), uniform(expressions))


@pytest.mark.parametrize(("multiply", "signs"), [(True, "+-*"), (False, "+-")])
def test_brackets_split_their_length_uniformly(multiply, signs):
    texts = questions(chomsky.ModularArithmeticBrackets(multiply=multiply), 8, 2000)
    operands = [("d", "(-d)"), ("-d", "(d)"), ("(d)", "-d"), ("(-d)", "d")]
    shapes = [f"({left}{sign}{right})" for left, right in operands for sign in signs]
    assert_shares([re.sub(r"\d", "d", text) for text in texts], uniform(shapes))


def test_long_brackets_are_shallow_and_favour_the_answer_0():
    task, rng = chomsky.ModularArithmeticBrackets(), np.random.default_rng(0)
    examples = [task.sample(rng, length) for length in range(41, 201) for _ in range(10)]
    depths = [max(accumulate((s == "(") - (s == ")") for s in inputs)) for inputs, _ in examples]
    assert np.mean(depths) == pytest.approx(8.3, abs=0.2)
    assert np.mean([targets[-1] == "0" for _, targets in examples]) == pytest.approx(0.3, abs=0.04)


def test_the_unknown_is_the_first_digit_from_a_uniform_position():
    # In (a+b), the positions of "(", "a" and ")" lead to a.
    positions = [text.index("x") for text in questions(chomsky.SolveEquation(), 7, 2000)]
    assert_shares(positions, {1: 3 / 5, 3: 2 / 5})


def test_the_initial_stack_has_a_uniform_height():
    examples = [inputs for inputs, _ in draw(chomsky.StackManipulation(), 5, 2000)]
    heights = [inputs.count("0") + inputs.count("1") for inputs in examples]
    assert_shares(heights, uniform([1, 2, 3, 4]))
    assert_shares([inputs[4] for inputs in examples], uniform(["POP", "PUSH0", "PUSH1"]))


def test_binary_operands_are_positive_and_split_the_length_uniformly():
    expected = ["1+10", "1+01", "1+11", "10+1", "01+1", "11+1"]
    assert_shares(questions(chomsky.BinaryAddition(), 4, 1000), uniform(expected))


@pytest.mark.parametrize("random_filler", [False, True])
@pytest.mark.parametrize(("length", "pairs"), [(16, 4), (33, 4), (64, 15)])
def test_mqar_asks_each_key_once(length, pairs, random_filler):
    keys, values, fillers = set(), set(), set()
    for tokens, targets in draw(MQAR(32, pairs, random_filler=random_filler), length, 100):
        assert len(tokens) == len(targets) == length
        table = dict(tokens[: 2 * pairs].reshape(pairs, 2).tolist())
        queries = np.flatnonzero(targets != -100)
        assert len(set(table.values())) == len(queries) == pairs
        assert set(queries) <= set(range(2 * pairs, length - 1, 2))
        assert dict(zip(tokens[queries], targets[queries], strict=True)) == table
        keys.update(table)
        values.update(table.values())
        fillers.update(np.delete(tokens, queries)[2 * pairs :])
    assert (keys, values) == (set(range(1, 16)), set(range(16, 32)))
    assert fillers == (set(range(32)) if random_filler else {0})


def test_mqar_draws_its_queries_in_turn_from_the_power_law():
    weights = np.arange(1, 5) ** -0.99
    weights /= weights.sum()
    expected = {
        (4 + 2 * a, 4 + 2 * b): weights[a] * weights[b] / (1 - weights[a])
        for a, b in permutations(range(4), 2)
    }
    positions = [
        tuple(targets.tolist().index(value) for value in tokens[[1, 3]])
        for tokens, targets in draw(MQAR(pairs=2), 12, 3000)
    ]
    assert_shares(positions, expected)


def test_mqar_pairs_can_follow_the_length():
    def pairs(task):
        return [(draw(task, n, 1)[0][1] != -100).sum() for n in (4, 64, 128, 256)]

    assert pairs(MQAR()) == [1, 4, 8, 16]
    assert pairs(MQAR(length_per_pair=4)) == [1, 16, 32, 64]
    with pytest.raises(ValueError, match="16 pairs with distinct keys need a vocabulary"):
        pairs(MQAR(vocabulary=32))


@pytest.mark.parametrize("ignore", [0, 0.1, 0.8, 0.98, 1])
def test_flip_flop_reads_the_last_write(ignore):
    instructions, free_bits = [], []
    for inputs, targets in draw(FlipFlop(ignore), 129, 100):
        text = "".join(inputs)
        assert re.fullmatch("w[01]([wri][01]){62}r[01]", text)
        for position, symbol in enumerate(text):
            if symbol == "r":
                written = text[text.rindex("w", 0, position) + 1]
                assert targets[position] == text[position + 1] == written
            else:
                assert targets[position] is None
        instructions += text[2:-2:2]
        free_bits += re.findall("[wi](.)", text)
    shares = {"i": ignore, "w": (1 - ignore) / 2, "r": (1 - ignore) / 2}
    assert_shares(instructions, {name: share for name, share in shares.items() if share})
    assert_shares(free_bits, uniform("01"))


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (chomsky.ParityCheck, {"form": "other"}, "form must be 'deletang' or 'grazzi'"),
        (chomsky.ModularArithmeticBrackets, {"multiply": "no"}, "multiply must be true or false"),
        (MQAR, {"pairs": 0}, "pairs must be a whole number of at least 1"),
        (MQAR, {"pairs": 2.5}, "pairs must be a whole number"),
        (MQAR, {"vocabulary": 3}, "vocabulary must be a whole number of at least 4"),
        (MQAR, {"vocabulary": 16, "pairs": 8}, "need a vocabulary of at least 18"),
        (MQAR, {"length_per_pair": 3}, "length_per_pair must be a whole number of at least 4"),
        (MQAR, {"random_filler": "no"}, "random_filler must be true or false"),
        (FlipFlop, {"ignore": 1.5}, "ignore must be a probability"),
        (FlipFlop, {"ignore": "often"}, "ignore must be a probability"),
    ],
)
def test_a_bad_argument_is_refused(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        kind(**arguments)
