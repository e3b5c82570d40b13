"""The metrics of the task `oracle`, in a sentence each. docs/metrics.md defines them fully."""

from pdabench.config.meaning import Meaning

MEANINGS = {
    "stack_exact": Meaning("The share of positions at which the whole predicted stack is right."),
    "stack_accuracy": Meaning("The share of stack slots that are right, the empty ones included."),
    "stack_occupied": Meaning("The share of the slots that hold a symbol that are right."),
    "state_accuracy": Meaning("The share of positions at which the predicted state is right."),
    "close_accuracy": Meaning("How often the likeliest closing bracket is the right one."),
    "closing_memory": Meaning(
        "How often the right closer has over 0.8 of all closers' probability, with distant "
        "brackets weighing as much as near ones."
    ),
    "lm_accuracy": Meaning("How often the likeliest next symbol is one that the language allows."),
    "lm_forbidden_mass": Meaning(
        "The probability given to next symbols that the language forbids.", higher_is_better=False
    ),
    "symbol_accuracy": Meaning("How often the likeliest next symbol is the one that follows."),
    "classification_accuracy": Meaning("The share of strings rightly accepted or rejected."),
    "perplexity": Meaning.of_cost("The perplexity of the symbol that follows."),
    "excess_cross_entropy": Meaning.of_cost("Nats a position above the language's true entropy."),
}
