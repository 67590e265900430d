"""The things about a case that a fault may depend on, each in words and as a condition."""

import re

from opconform.case import DATA, DTYPES, LAYOUTS, SPECIAL_DATA, Case
from opconform.conditions import condition
from opconform.reference.call import NAMED_PADDING, PAD_MODES

#: What a plain case lacks. A fault needs those that are left in a case that cannot shrink.
EXTRAS = {
    **{dtype: f"dtype == {dtype!r}" for dtype in DTYPES[1:]},
    "mixed dtypes": "dtype != w_dtype",
    "2 or more spatial axes": "rank >= 2",
    "3 or more spatial axes": "rank >= 3",
    "a batch of 2 or more": "batch > 1",
    "an empty batch": "batch == 0",
    "a stride": "max(stride) > 1",
    "dilation": "max(dilation) > 1",
    "padding": "padded",
    "asymmetric padding": "not symmetric",
    "negative padding": "negative",
    **{f"pad={name}": f"pad == {name!r}" for name in NAMED_PADDING},
    **{f"{mode} padding": f"pad_mode == {mode!r}" for mode in list(PAD_MODES)[1:]},
    "output_pad": "any(output_pad)",
    "groups": "groups > 1",
    "a bias": "bias != None",
    "per-channel slopes": "op == 'prelu' and w != (1,)",
    **{
        f"{layout.replace('_', '-')} {name}": f"{key} == {layout!r}"
        for name, key in {"input": "layout", "weight": "w_layout", "dy": "dy_layout"}.items()
        for layout in LAYOUTS[1:]
    },
    "gradients": "grad",
    "special values": f"data in {tuple(SPECIAL_DATA)}",
    "inexact data": f"data in {tuple(d for d in DATA[1:] if d not in SPECIAL_DATA)}",
    **{f"{n} or more input channels": f"in_channels >= {n}" for n in (8, 16, 32, 64)},
    **{f"{n} or more output channels": f"out_channels >= {n}" for n in (8, 16, 32, 64)},
    **{f"an axis of {n} or more": f"max(size) >= {n}" for n in (16, 32, 64)},
}
#: What any small case tends to have. A fault needs one only if it goes when the case grows.
LIMITS = {
    "a batch of 1": "batch == 1",
    "1 input channel a group": "in_channels == groups",
    "1 output channel a group": "out_channels == groups",
    "width 1": "size[-1] == 1",
    "output width 1": "out[-1] == 1",
    "a kernel of width 1": "kernel[-1] == 1",
    "a kernel wider than the input": "span[-1] > size[-1]",
    "padding as wide as the kernel": "max(before[-1], after[-1]) >= span[-1]",
    "a stride wider than the kernel": "stride[-1] > span[-1]",
    "a stride wider than the input": "stride[-1] > size[-1]",
    "no stride": "max(stride) == 1",
    "no dilation": "max(dilation) == 1",
    "no groups": "groups == 1",
    "float32": "dtype == 'float32'",
    "1 spatial axis": "rank == 1",
    "at most 2 spatial axes": "rank == 2",
}
TRAITS = EXTRAS | LIMITS
#: Facts that have a value in every case, but a meaning only where there is a window.
_WINDOW_FACTS = re.compile(r"\b(groups|out_channels|out|kernel)\b")


def held(case: Case, traits: dict[str, str]) -> list[str]:
    return [
        name
        for name, test in traits.items()
        if condition(test)(case) and (case.windowed or not _WINDOW_FACTS.search(test))
    ]


def as_condition(case: Case, needs: list[str]) -> str:
    tests = [f"op == {case.op!r}", *(t for n in in_brief(needs) for t in TRAITS[n].split(" and "))]
    if case.violation:
        tests.append(f"violation == {case.violation.id!r}")
    return " and ".join(dict.fromkeys(tests))


def in_brief(needs: list[str]) -> list[str]:
    """Of thresholds on one quantity, only the highest is worth saying."""
    by_quantity = {"".join(c for c in name if not c.isdigit()): name for name in needs}
    return list(by_quantity.values())
