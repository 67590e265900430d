"""Refusing a condition that would hide everything, or break down in the middle of a run."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from random import Random
from types import SimpleNamespace
from typing import Any

from opconform.case import DTYPE_KEYS, LAYOUT_KEYS, Case
from opconform.conditions import FACTS, condition, parse
from opconform.errors import UsageError
from opconform.reference.operators import CLAUSES
from opconform.syntax import parse_case

#: Between them, these give each fact several values. Most conditions are false of one.
_VARIED_LINES = """
prelu x=scalar w=1
prelu x=2x3x4 w=3 slope=0.5,-1 dtype=float16 w_dtype=float32 layout=sliced grad=yes data=special
prelu x=5 w=scalar dtype=int32 x_type=list w_type=list data=ramp seed=7
conv x=1x1x1 w=1x1x1
conv_transpose x=1x1x1 w=1x1x1 stride=-1 dilation=-1 groups=-1 output_pad=-1 pad=-1
conv x=0x2x0 w=0x2x0 stride=0 dilation=0 groups=0 bias=scalar bias_dtype=float64
conv x=2x4x9x8 w=8x1x3x2 stride=2,3 pad=same groups=4 bias=yes dtype=bfloat16 data=real
conv x=3x6x5x7 w=4x3x2x2 pad=-1:2,0 dilation=2 groups=2 layout=channels_last data=wide
conv x=1x3x4x5x6 w=2x3x3x3x3 pad=1 pad_mode=reflect dtype=float64 w_layout=sliced data=sparse
conv x=1x2x3x3x3x3 w=2x2x1x1x1x1 pad=1 pad_mode=circular w_layout=channels_last data=special_w
conv x=4x1x9 w=1x1x4 pad=same_lower pad_mode=replicate w_layout=broadcast data=positive
conv x=256x512x3x3 w=512x512x2x2 pad=valid layout=broadcast grad=yes dy_layout=sliced
conv x=1x1x20x600 w=1x1x11x11 stride=8 pad=9 dilation=3 grad=yes dy_layout=channels_last
conv_transpose x=2x4x5 w=4x3x3 stride=3 output_pad=2 grad=yes dy_layout=broadcast data=special_dy
"""
#: These facts are not of one type. Each has the facts whose earlier test may have settled it.
_GUARDS = {"bias": {"bias", "violation"}, "pad": {"pad"}, "options": {"op"}}
#: Text, and tuples that are true even when they hold only zeros or ones.
_NEVER_EMPTY = {
    *("op", "pad", "pad_mode", "data", "x_type", "w_type", *DTYPE_KEYS, *LAYOUT_KEYS),
    *("stride", "dilation", "output_pad", "before", "after", "kernel", "span", "out"),
}
#: How many made-up cases are tried on a condition that holds for all of the varied ones.
TRIES = 2000


def vet(text: str) -> None:
    """Raise UsageError unless the condition works on any case, and is false of some."""
    condition(text)
    tree = parse(text).body
    seen: set[str] = set()
    for part in _parts(tree):
        names = _facts(part)
        if not any(_GUARDS[name] & seen for name in names & _GUARDS.keys()):
            _on_varied_cases(part)  # Whatever stands before it may keep it from being tried.
        seen |= names
    tests = [test for node in ast.walk(tree) for test in (*_truth_values(node), *_loop_tests(node))]
    for test in filter(_never_false, [tree, *tests]):
        raise UsageError(
            f"in the condition {text!r}, {ast.unparse(test)} is always true. Write out each "
            "comparison, and put a loop inside any() or all()"
        )
    _on_varied_cases(tree)
    for clause in _clauses(tree):
        if _always_true(clause):
            where = "" if clause is tree else f"in the condition {text!r}, "
            raise UsageError(f"{where}{ast.unparse(clause)} is always true, so it narrows nothing")


@cache
def _varied_cases() -> list[Case]:
    return [parse_case(line) for line in _VARIED_LINES.strip().splitlines()]


def _on_varied_cases(node: ast.expr) -> list[bool]:
    return list(map(condition(ast.unparse(node)), _varied_cases()))


def _always_true(node: ast.expr) -> bool:
    with suppress(UsageError):  # It relies on a guard, and so is not true of every case.
        holds = condition(ast.unparse(node))
        return all(_on_varied_cases(node)) and all(map(holds, _made_up_cases(node)))
    return False


def _made_up_cases(node: ast.expr) -> Iterator[Any]:
    """Each fact takes a value from the varied cases, or one at the edge of a written constant."""
    written = [n for n in ast.walk(node) if isinstance(n, ast.Constant | ast.Tuple)]
    constants = []
    for literal in written:
        with suppress(ValueError):
            constants.append(ast.literal_eval(literal))
    edges = [max(n + step, 0) for n in constants if type(n) is int for step in (-1, 0, 1)]
    dice = Random(0)

    def vary(value: Any) -> Any:
        alike = [c for c in constants if type(c) is type(value)]
        options = [value, *(edges if type(value) is int else alike)]
        if type(value) is tuple:
            options.append(tuple(map(vary, value)))
        return dice.choice(options)

    def made_up(name: str) -> Any:
        if name == "violation":
            return CLAUSES.get(vary(""))
        return vary(getattr(dice.choice(_varied_cases()), name))

    for _ in range(TRIES):
        yield SimpleNamespace(**{name: made_up(name) for name in sorted(_facts(node))})


def _clauses(node: ast.expr) -> Iterator[ast.expr]:
    """The condition and all that `and`, `or` and `not` join in it, where that names a fact."""
    if _facts(node):
        yield node
    for operand in _truth_values(node):
        yield from _clauses(operand)


def _parts(node: ast.expr) -> Iterator[ast.expr]:
    """The clauses that join no others, in order."""
    return (clause for clause in _clauses(node) if not _truth_values(clause))


def _facts(node: ast.expr) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)} & set(FACTS)


def _truth_values(node: ast.AST) -> list[ast.expr]:
    """The expressions that this node takes as true or false."""
    match node:
        case ast.BoolOp(values=values):
            return values
        case ast.UnaryOp(ast.Not(), operand):
            return [operand]
    return []


def _loop_tests(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Call(ast.Name("any" | "all"), [ast.GeneratorExp(test)]):
            return [test]
    return []


def _never_false(node: ast.expr) -> bool:
    """Whether it is text, a sequence or a loop, where a comparison was meant."""
    match node:
        case ast.Constant(value):
            return bool(value)
        case ast.Tuple(elts) | ast.List(elts):
            return bool(elts)
        case ast.Name(name):
            return name in _NEVER_EMPTY
    return isinstance(node, ast.GeneratorExp)
