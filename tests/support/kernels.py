"""Adapter files for tests: a sound NumPy backend with something planted in it."""

import textwrap

SOUND = """\
import os, signal, sys, time
import numpy as np
from opconform import Adapter, reference


class {name}(Adapter):
    dtypes = ("float32", "float16")
    preload = ()

    def prelu(self, case, x, w):
        if case.operator.violation(case, self.device):
            error = case.operator.violation(case, self.device).raises
            raise (TypeError if error == "TypeError" else ValueError)("refused")
        return reference.prelu(x, w).astype(case.dtype)

    def conv(self, case, x, w, bias=None):
        if case.violation:
            raise ValueError("refused")
        arguments = (case.stride, case.pad, case.dilation, case.groups, case.pad_mode)
        y = reference.conv(x, w, bias, *arguments).astype(case.dtype)
{planted}
        return y

{members}
"""


def write_adapter(folder, planted="", members="", top="", name="Mine"):
    """`planted` runs at the end of conv, `members` join the class, `top` starts the file."""
    source = SOUND.format(
        name=name,
        planted=textwrap.indent(textwrap.dedent(planted), " " * 8),
        members=textwrap.indent(textwrap.dedent(members), " " * 4),
    )
    path = folder / f"{name.lower()}.py"
    path.write_text(f"{top}\n{source}")
    return str(path)


def rows_of_width(*widths):
    """Valid lines that a planted fault can tell apart by `case.size[0]`."""
    return [f"conv x=1x1x{width} w=1x1x2" for width in widths]


def write_cases(folder, lines):
    path = folder / "my.cases"
    path.write_text("\n".join(lines))
    return path
