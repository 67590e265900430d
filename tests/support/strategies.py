"""Hypothesis strategies for small valid calls, independent of the suite's own draws."""

from hypothesis import assume, settings
from hypothesis import strategies as st

from opconform.cases.syntax import make_case

# Not in conftest.py: pytest loads that for `pytest --backend torch` too, which needs no Hypothesis.
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("seeded", SEEDED)
settings.load_profile("seeded")


@st.composite
def convolutions(draw, op="conv", **fixed):
    rank = draw(st.integers(1, 3))

    def per_axis(values):
        return draw(st.lists(values, min_size=rank, max_size=rank))

    def small(largest):
        return draw(st.integers(1, largest))

    groups, inputs, outputs = small(3), small(2), small(2)
    stride, dilation = per_axis(st.integers(1, 3)), per_axis(st.integers(1, 2))
    pad = draw(st.sampled_from(["same", "same_lower", "valid", None, None, None]))
    pad = pad or per_axis(st.tuples(st.integers(-1, 3), st.integers(-1, 3)))
    arguments = {"stride": stride, "dilation": dilation, "pad": pad, "groups": groups}
    kernel = per_axis(st.integers(1, 4 - rank // 2))
    if op == "conv":
        w = (groups * outputs, inputs, *kernel)
        if isinstance(pad, str) or min(map(min, pad)) >= 0:
            modes = ["zeros", "zeros", "reflect", "replicate", "circular"]
            arguments["pad_mode"] = draw(st.sampled_from(modes))
    else:
        w = (groups * inputs, outputs, *kernel)
        arguments["output_pad"] = [small(limit) - 1 for limit in map(max, stride, dilation)]
    x = (small(2), groups * inputs, *per_axis(st.integers(1, 7 - rank)))
    case = make_case(op, x, w, bias=draw(st.booleans()), **arguments, **fixed)
    assume(not case.violation)
    return case


def any_convolution(**fixed):
    return convolutions("conv", **fixed) | convolutions("conv_transpose", **fixed)
