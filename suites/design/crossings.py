"""Small families that are crossed in full, where a draw would too often miss one member."""

from collections.abc import Iterator
from itertools import product

from opconform.cases.case import Case
from opconform.cases.syntax import make_case, parse_case
from opconform.suites.operators.conv.draws import CLASSIC_WINDOWS

CONVOLUTIONS = ("conv", "conv_transpose")
LONG_SIZES = ((1027,), (4099,), (65539,), (3, 2053), (2053, 3), (67, 67), (131, 129), (19, 19, 19))


def grid() -> Iterator[Case]:
    """The lesson's parameters. The two axes take different values of each."""
    settings = list(product((1, 2, 3, 4, 5, 8), (1, 2, 3, 4, 5), ("0", "1", "2", "1:2"), (1, 2, 3)))
    for (h, kh, ph, sh), (w, kw, pw, sw) in zip(settings[::2], settings[::-2], strict=True):
        yield parse_case(f"conv x=1x1x{h}x{w} w=1x1x{kh}x{kw} pad={ph},{pw} stride={sh},{sw}")


def classic_windows() -> Iterator[Case]:
    """Each usual window, padded both ways, on even and on odd sizes."""
    windows = dict.fromkeys(CLASSIC_WINDOWS)
    for op, (k, s, p, d), same, n in product(CONVOLUTIONS, windows, (False, True), (12, 13)):
        if op == "conv" or n == 13:  # A transposed convolution has no remainder.
            pad = "same" if same else p
            yield make_case(
                op, (2, 3, n, n), (3, 3, k, k), stride=s, pad=pad, dilation=d, grad=True
            )


def one_axis() -> Iterator[Case]:
    """One argument set on one axis alone, which shows an axis taken for another."""
    for op, rank in product(CONVOLUTIONS, (2, 3)):
        plain = {"stride": 1, "dilation": 1, "pad": 0}
        odd: dict[str, object] = {"stride": 2, "dilation": 2, "pad": (2, 1)}
        if op == "conv_transpose":
            plain |= {"stride": 2, "pad": 1, "output_pad": 0}
            odd |= {"stride": 3, "output_pad": 1}
        for key, axis in product(plain, range(rank)):
            values = [odd[key] if i == axis else plain[key] for i in range(rank)]
            x, w = (1, 2, *(6,) * rank), (2, 2, *(3,) * rank)
            yield make_case(op, x, w, bias=True, grad=True, **plain | {key: values})


def long_axes() -> Iterator[Case]:
    """Just past the sizes at which kernels split their work, or an index outgrows 16 bits."""
    for size in LONG_SIZES:
        yield make_case("prelu", (1, 2, *size), (2,), grad=True)
        for op in CONVOLUTIONS:
            yield make_case(
                op, (1, 2, *size), (2, 2, *(3,) * len(size)), pad=1, bias=True, grad=True
            )
    for x in ((1027, 2, 3), (2, 1027, 3)):
        yield make_case("prelu", x, x[1:2], grad=True)
        yield make_case("conv", x, (x[1], 1, 2), groups=x[1], grad=True)
