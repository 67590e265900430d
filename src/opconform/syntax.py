"""Reading case lines and case files."""

import re
from collections.abc import Callable
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

from opconform.case import DATA, DTYPE_KEYS, DTYPES, LAYOUT_KEYS, LAYOUTS, TYPES, Case, shape_text
from opconform.errors import UsageError, unknown
from opconform.reference.arguments import describe
from opconform.reference.call import NAMED_PADDING, PAD_MODES, Shape
from opconform.reference.operators import OPERATORS

#: A case past these limits is refused before anything is allocated.
MAX_AXES = 8
MAX_ELEMENTS = 2**27
MAX_WORK = 2**40
MISTAKES_SHOWN = 10

#: A function that reads a value, and what it expects, in words.
Reader = tuple[Callable[[str], Any], str]

_SWITCH = {"yes": True, "true": True, "no": False, "false": False}
_COMMON_KEYS = ("x", "dtype", "layout", "dy_layout", "grad", "data", "seed")
_LOOSE_SPACE = re.compile(r" ?([=,:]) ?|(?<=\d) ?(x) ?(?=\d)")


def parse_case(line: str) -> Case:
    """Read one case line. Raises UsageError, naming the cause, if it is not one."""
    line = " ".join(line.lower().split()).replace("×", "x").replace("\N{MINUS SIGN}", "-")
    op, *words = _LOOSE_SPACE.sub(lambda match: match[1] or match[2], line).split() or [""]
    if op not in OPERATORS:
        raise unknown("operator", op, OPERATORS)
    arguments: dict[str, Any] = {}
    for word in words:
        key, value = _read_word(op, word)
        if key in arguments:
            raise UsageError(f"{key} is given twice")
        arguments[key] = value
    if missing := [key for key in ("x", "w") if key in keys_of(op) and key not in arguments]:
        raise UsageError(f"{missing[0]} is missing: give its shape, as in {missing[0]}=1x1x3x3")
    return make_case(op, **arguments)


def keys_of(op: str) -> tuple[str, ...]:
    return (*_COMMON_KEYS, *OPERATORS[op].keys, *OPERATORS[op].options)


def make_case(op: str, x: Shape, w: Shape = (), **arguments: Any) -> Case:
    """A case from Python values, with the keys of a line. `bias` is a shape, or True or False."""
    if isinstance(bias := arguments.get("bias"), bool):
        groups = arguments.get("groups", 1)
        arguments["bias"] = (Case(op, x, w, groups=groups).out_channels,) if bias else None
    if not arguments.get("grad"):
        arguments.pop("dy_layout", None)
    if "w" not in OPERATORS[op].keys:
        arguments.pop("w_layout", None)
    try:
        case = describe(Case, op, x, w, **arguments)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    _check_size(case)
    return case


def read_cases(path: Path) -> list[str]:
    """The canonical lines of a case file, without repeats. The first mistakes are all named."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 text: {error}") from None
    lines, mistakes = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.partition("#")[0].strip():
            try:
                lines.append(parse_case(line).line)
            except UsageError as error:
                mistakes.append(f"{path}:{number}: {error}")
    if more := mistakes[MISTAKES_SHOWN:]:
        mistakes[MISTAKES_SHOWN:] = [f"{path}: {len(more):,} more lines are not cases"]
    if mistakes or not lines:
        raise UsageError("\n".join(mistakes) or f"{path} holds no cases")
    return list(dict.fromkeys(lines))


def _check_size(case: Case) -> None:
    if (axes := max(len(case.x), len(case.w))) > MAX_AXES:
        raise UsageError(f"the case is too large: {axes} axes, and the limit is {MAX_AXES}")
    shapes = {"x": case.x, "w": case.w, "bias": case.bias or (), "the output": case.output_shape}
    shapes["the padded tensor"] = case.padded_shape
    for name, shape in shapes.items():
        if (elements := prod(n or 1 for n in shape)) > MAX_ELEMENTS:
            raise UsageError(
                f"the case is too large: {name} is {shape_text(shape)}, {elements:,} elements, "
                f"and the limit is {MAX_ELEMENTS:,}"
            )
    if case.work > MAX_WORK:
        raise UsageError(
            f"the case is too large: {case.work:,} multiplications, and the limit is {MAX_WORK:,}"
        )


@lru_cache(maxsize=1 << 14)
def _read_word(op: str, word: str) -> tuple[str, Any]:
    key, equals, text = word.partition("=")
    if not equals:
        raise UsageError(f"expected key=value, not {word[:60]!r}")
    if key not in (keys := keys_of(op)):
        raise UsageError(f"{op} takes no {key}") if key in _READERS else unknown("key", key, keys)
    options = OPERATORS[op].options
    read, expected = _OPTION_READERS[type(options[key])] if key in options else _READERS[key]
    try:
        return key, read(text)
    except UsageError:
        raise
    except (KeyError, ValueError):
        raise UsageError(f"{key} is {text[:60]!r}; expected {expected}") from None


def _integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        raise ValueError(text)
    return int(text)


def _shape(text: str) -> Shape:
    shape = () if text == "scalar" else tuple(map(_integer, text.split("x")))
    if min(shape, default=0) < 0:
        raise ValueError(text)
    return shape


def _per_axis(text: str) -> Shape:
    return tuple(map(_integer, text.split(",")))


def _pad(text: str) -> Any:
    if text[:1].isalpha():
        return _one_of("padding", *NAMED_PADDING)[0](text)
    pairs = [tuple(map(_integer, axis.split(":"))) for axis in text.split(",")]
    if max(map(len, pairs)) > 2:
        raise ValueError(text)
    return tuple((pair[0], pair[-1]) for pair in pairs)


def _one_of(what: str, *names: str) -> Reader:
    def read(text: str) -> str:
        if text not in names:
            raise unknown(what, text, names)
        return text

    return read, ""


_SHAPE = (_shape, "a shape such as 2x3x8x8, or scalar")
_PER_AXIS = (_per_axis, "an integer, or one per axis such as 2,1")
#: For an operator's own keys, by the type of the default.
_OPTION_READERS: dict[type, Reader] = {
    bool: (_SWITCH.__getitem__, "yes or no"),
    int: (_integer, "an integer"),
    float: (float, "a number"),
    tuple: _PER_AXIS,
}
_READERS: dict[str, Reader] = {
    "x": _SHAPE,
    "w": _SHAPE,
    "stride": _PER_AXIS,
    "dilation": _PER_AXIS,
    "output_pad": _PER_AXIS,
    "pad": (_pad, "an integer, before:after, one of those per axis, or same, same_lower or valid"),
    "pad_mode": _one_of("pad_mode", *PAD_MODES),
    "groups": _OPTION_READERS[int],
    "seed": _OPTION_READERS[int],
    "bias": (lambda text: _SWITCH[text] if text in _SWITCH else _shape(text), "yes, no or a shape"),
    "grad": _OPTION_READERS[bool],
    "slope": (lambda text: tuple(map(float, text.split(","))), "numbers such as 0.25,-1"),
    "data": _one_of("data", *DATA),
    **dict.fromkeys(DTYPE_KEYS, _one_of("dtype", *DTYPES)),
    **dict.fromkeys(LAYOUT_KEYS, _one_of("layout", *LAYOUTS)),
    **dict.fromkeys(("x_type", "w_type"), _one_of("type", *TYPES)),
}
