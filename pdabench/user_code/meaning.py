"""Tells an edit of a user's code from one of its comments."""

import ast
import hashlib
from functools import cache


@cache
def meaning_of(source: bytes) -> str:
    """Return a digest of Python code that ignores its comments, docstrings and layout."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return hashlib.sha256(source).hexdigest()
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [line for line in node.body if not _is_text_alone(line)]
    return hashlib.sha256(ast.unparse(tree).encode(errors="backslashreplace")).hexdigest()


def _is_text_alone(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
