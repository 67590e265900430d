"""Conditions on a case, such as `op == "conv" and stride[-1] > kernel[-1]`."""

import ast
from collections.abc import Callable
from functools import cache
from typing import Any

from opconform.case import Case
from opconform.errors import UsageError, unknown

#: The attributes of a case that a condition may name. `violation` is an error clause's id, or "".
FACTS = (
    *("op", "x", "w", "bias", "rank", "batch", "in_channels", "out_channels", "groups"),
    *("depthwise", "size", "kernel", "taps", "span", "out", "stride", "dilation", "output_pad"),
    *("pad", "pad_mode", "before", "after", "padded", "symmetric", "negative", "slope"),
    *("dtype", "w_dtype", "bias_dtype", "x_type", "w_type", "layout", "w_layout", "dy_layout"),
    *("grad", "data", "seed", "violation"),
)
_FUNCTIONS = {function.__name__: function for function in (abs, all, any, len, max, min, range)}
# No attributes, powers or shifts: a condition from a stranger's file cannot reach into Python.
_SYNTAX = (
    *(ast.Expression, ast.BoolOp, ast.boolop, ast.Compare, ast.cmpop, ast.UnaryOp, ast.unaryop),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.Constant, ast.Tuple),
    *(ast.List, ast.Subscript, ast.Slice, ast.Name, ast.expr_context, ast.Call),
    *(ast.GeneratorExp, ast.comprehension, ast.IfExp),
)


@cache
def condition(text: str) -> Callable[[Case], bool]:
    """Compile a condition. It is false for a case that lacks an axis which it indexes."""
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval")
    except SyntaxError as error:
        raise UsageError(f"cannot read the condition {text!r}: {error.msg}") from None
    nodes = list(ast.walk(tree))
    if refused := next((node for node in nodes if not isinstance(node, _SYNTAX)), None):
        raise UsageError(f"a condition cannot use {type(refused).__name__}: {text!r}")
    names = [node for node in nodes if isinstance(node, ast.Name)]
    counters = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    facts = {name.id for name in names} - counters - _FUNCTIONS.keys()
    if strangers := facts - set(FACTS):
        raise unknown("name", min(strangers), FACTS)
    if not facts:
        raise UsageError(f"the condition {text!r} says nothing about the case")
    body = ast.unparse(_ReadFromCase(facts).visit(tree))
    test = eval(f"lambda case: {body}", {"__builtins__": _FUNCTIONS})

    def holds(case: Case) -> bool:
        try:
            return bool(test(case))
        except (IndexError, ValueError, ZeroDivisionError):
            return False
        except TypeError as error:
            raise UsageError(f"the condition {text!r} fails on {case}: {error}") from None

    return holds


class _ReadFromCase(ast.NodeTransformer):
    def __init__(self, facts: set[str]) -> None:
        self.facts = facts

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id == "violation":
            return ast.parse("case.violation.id if case.violation else ''", mode="eval").body
        return ast.Attribute(ast.Name("case"), node.id) if node.id in self.facts else node
