"""Conditions on a case, such as `op == "conv" and stride[-1] > kernel[-1]`."""

import ast
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

from opconform.case import DATA, DTYPE_KEYS, DTYPES, LAYOUT_KEYS, LAYOUTS, TYPES, Case
from opconform.errors import UsageError, unknown
from opconform.reference.call import NAMED_PADDING, PAD_MODES
from opconform.reference.operators import CLAUSES, OPERATORS

#: Facts that are text, with what each can be. `violation` is an error clause's id, or "".
_CHOICES: dict[str, tuple[str, ...]] = {
    "op": (*OPERATORS,),
    "pad": NAMED_PADDING,
    "pad_mode": (*PAD_MODES,),
    **dict.fromkeys(DTYPE_KEYS, DTYPES),
    **dict.fromkeys(("x_type", "w_type"), TYPES),
    **dict.fromkeys(LAYOUT_KEYS, LAYOUTS),
    "data": DATA,
    "violation": ("", *CLAUSES),
}
_TUPLES = (
    *("x", "w", "bias", "slope", "size", "kernel", "span", "out"),
    *("stride", "dilation", "output_pad", "before", "after"),
)
#: The attributes of a case that a condition may name.
FACTS = (
    *_CHOICES,
    *_TUPLES,
    *("rank", "batch", "in_channels", "out_channels", "groups", "taps", "seed"),
    *("grad", "depthwise", "padded", "symmetric", "negative", "options"),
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
    for node in nodes:
        if isinstance(node, ast.Compare):
            for left, right in pairwise([node.left, *node.comparators]):
                _check_comparison(left, right, node)
                _check_comparison(right, left, node)
    body = ast.unparse(_ReadFromCase(facts).visit(tree))
    test = eval(f"lambda case: {body}", {"__builtins__": _FUNCTIONS})

    def holds(case: Case) -> bool:
        try:
            return bool(test(case))
        except (LookupError, ValueError, ZeroDivisionError):
            return False
        except TypeError as error:
            raise UsageError(f"the condition {text!r} fails on {case}: {error}") from None

    return holds


def _check_comparison(fact: ast.expr, other: ast.expr, whole: ast.Compare) -> None:
    """Refuse what could never hold, such as `stride == 2` or `dtype == "half"`."""
    if not isinstance(fact, ast.Name):
        return
    if not isinstance(whole.ops[0], ast.In | ast.NotIn):
        others = [other]
    else:
        others = getattr(other, "elts", []) if fact is whole.left else []
    for value in (node.value for node in others if isinstance(node, ast.Constant)):
        if isinstance(value, int) and fact.id in (*_TUPLES, "pad"):
            name = "before" if fact.id == "pad" else fact.id
            raise UsageError(
                f"{ast.unparse(whole)!r} compares several numbers with one: "
                f"use {name}[-1], max({name}) or a tuple"
            )
        if isinstance(value, str) and value not in _CHOICES.get(fact.id, [value]):
            raise unknown(fact.id, value, _CHOICES[fact.id])


class _ReadFromCase(ast.NodeTransformer):
    def __init__(self, facts: set[str]) -> None:
        self.facts = facts

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id == "violation":
            return ast.parse("case.violation.id if case.violation else ''", mode="eval").body
        return ast.Attribute(ast.Name("case"), node.id) if node.id in self.facts else node
