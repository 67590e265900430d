"""A case: a call, the data and memory layouts to make it with, and the line that names it."""

from dataclasses import dataclass, replace
from functools import cached_property

from opconform.reference import clauses
from opconform.reference.call import Call, Option, Shape
from opconform.reference.clauses import Clause
from opconform.reference.operator import Operator
from opconform.reference.operators import OPERATORS

DTYPES = ("float32", "float16", "bfloat16", "float64", "int32")
DTYPE_KEYS = ("dtype", "w_dtype", "bias_dtype")
LAYOUTS = ("contiguous", "channels_last", "sliced", "broadcast")
LAYOUT_KEYS = ("layout", "w_layout", "dy_layout")
TYPES = ("tensor", "list")
#: Each kind of special data, and the input that has the special values.
SPECIAL_DATA = {"special": "x", "special_w": "w", "special_dy": "dy"}
DATA = ("exact", "real", "positive", "wide", "sparse", *SPECIAL_DATA, "ramp")


@dataclass(frozen=True)
class Case(Call):
    """Make one with `opconform.parse_case`. `str(case)` is its canonical line."""

    slope: tuple[float, ...] = ()
    layout: str = "contiguous"
    w_layout: str = "contiguous"
    dy_layout: str = "contiguous"
    data: str = "exact"
    seed: int = 0

    def __str__(self) -> str:
        return self.line

    @cached_property
    def line(self) -> str:
        return " ".join([self.op, *(f"{key}={value}" for key, value in self.fields.items())])

    @property
    def fields(self) -> dict[str, str]:
        """The keys and values of the canonical line, which leaves defaults out."""
        pad = self.pad
        if not isinstance(pad, str):
            pad = _per_axis([a if a == b else f"{a}:{b}" for a, b in pad], 0)
        bias = "" if self.bias is None else shape_text(self.bias)
        fields = {
            "x": shape_text(self.x),
            "w": shape_text(self.w) if self.weighted else "",
            "stride": _per_axis(self.stride, 1),
            "pad": pad,
            "pad_mode": _unless(self.pad_mode, "zeros"),
            "output_pad": _per_axis(self.output_pad, 0),
            "dilation": _per_axis(self.dilation, 1),
            "groups": _unless(self.groups, 1),
            "bias": "yes" if self.bias == (self.out_channels,) else bias,
            "slope": _option_text(self.slope),
            **{
                k: _option_text(v) for k, v in self.options.items() if v != self.operator.options[k]
            },
            "dtype": _unless(self.dtype, "float32"),
            "w_dtype": _unless(self.w_dtype, self.dtype),
            "bias_dtype": _unless(self.bias_dtype, self.dtype),
            "x_type": _unless(self.x_type, "tensor"),
            "w_type": _unless(self.w_type, "tensor"),
            "layout": _unless(self.layout, "contiguous"),
            "w_layout": _unless(self.w_layout, "contiguous"),
            "dy_layout": _unless(self.dy_layout, "contiguous"),
            "grad": "yes" if self.grad else "",
            "data": _unless(self.data, "exact"),
            "seed": _unless(self.seed, 0),
        }
        return {key: value for key, value in fields.items() if value}

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.op]

    @property
    def windowed(self) -> bool:
        """Whether the operator slides a window, and so has strides and padding."""
        return "stride" in self.operator.keys

    @cached_property
    def violation(self) -> Clause | None:
        """The error clause that the case breaks on every device, if it is an error case."""
        return self.operator.violation(self)

    @cached_property
    def computable(self) -> bool:
        return not self.violation or self.operator.computable(self)

    @property
    def attempted(self) -> "Case":
        """The case as it is put to a backend: a call without a result has no gradient."""
        return replace(self, grad=False) if self.grad and not self.computable else self

    @property
    def forward(self) -> "Case":
        """The forward pass alone."""
        return replace(self, grad=False, dy_layout="contiguous") if self.grad else self

    @property
    def output_shape(self) -> Shape:
        return self.operator.output_shape(self)

    @property
    def layouts(self) -> dict[str, str]:
        return {"x": self.layout, "w": self.w_layout, "bias": "contiguous", "dy": self.dy_layout}

    @property
    def work(self) -> int:
        """About how many multiplications the forward pass takes."""
        return self.operator.work(self)

    @property
    def longest_sum(self) -> int:
        """The most terms that an element of any of its outputs adds up."""
        terms = self.operator.terms(self)
        return max(terms[name] for name in self.operator.outputs(self))

    @property
    def integral(self) -> bool:
        """Whether every number that enters the result is an integer."""
        fractions = self.slope or any(type(value) is float for value in self.options.values())
        return self.data == "exact" and not fractions

    @property
    def numeric_clause(self) -> Clause:
        """The clause that this kind of data puts to the test."""
        if self.data in SPECIAL_DATA:
            return clauses.SPECIAL
        return clauses.EXACT if self.integral else clauses.PRECISION

    @property
    def clauses(self) -> list[Clause]:
        """Every clause that the case exercises."""
        found = [self.violation] if self.violation else []
        if not self.computable:
            return found
        examples = self.operator.examples if self.data == "ramp" else {}
        applies = {
            self.operator.gradient_clause: self.grad,
            **{clause: self.line.startswith(start) for start, clause in examples.items()},
            self.numeric_clause: True,
            clauses.LAYOUT: set(self.layouts.values()) != {"contiguous"},
            clauses.UNMODIFIED: True,
            clauses.EMPTY: 0 in self.x,
        }
        return [*found, *self.operator.clauses(self), *filter(applies.get, applies)]


def call_of(line: str) -> str:
    """A canonical line without its data. Lines that agree in this share one compiled kernel."""
    return line.partition(" data=")[0].partition(" seed=")[0]


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _option_text(value: Option | tuple[float, ...]) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_option_text, value))
    return ("no", "yes")[value] if isinstance(value, bool) else repr(value).removesuffix(".0")


def _unless(value: object, default: object) -> str:
    return "" if value == default else str(value)


def _per_axis(values: "tuple[object, ...] | list[object]", default: int) -> str:
    if len(set(values)) > 1:
        return ",".join(map(str, values))
    return _unless(values[0], default) if values else ""
