"""What the cases of all operators that slide a window have in common."""

from collections.abc import Iterator, Sequence

from opconform.cases.case import Case
from opconform.reference.call import NewValues
from opconform.reference.keys import Scale
from opconform.suites.design.family import Family, Pick, mixed_axes, with_item
from opconform.suites.design.levels import band, sign, vector_fit, which


class WindowFamily(Family):
    def features(self, case: Case) -> dict[str, object]:
        axes = list(
            zip(case.size, case.span, case.stride, case.dilation, case.padding, strict=True)
        )
        return super().features(case) | {
            "square": len(set(case.size)) == 1,
            "output width": vector_fit(case.out[-1]),
            "kernel": band(max(case.kernel), 1, 2, 3, 4, 5),
            "even kernel": which([k % 2 == 0 for k in case.kernel]),
            "square kernel": len(set(case.kernel)) == 1,
            "kernel against input": max(sign(k - n) for n, k, *_ in axes),
            "stride": _per_axis(case.stride),
            "stride against kernel": max(sign(s - k) if s > 1 else -2 for _, k, s, _, _ in axes),
            "dilation": _per_axis(case.dilation),
            "stride against dilation": max(
                sign(s - d) if min(s, d) > 1 else -2 for _, _, s, d, _ in axes
            ),
            "padding": padding_level(case),
            "padding against kernel": max(sign(max(p) - k + 1) for _, k, _, _, p in axes),
            "padding beyond input": any(max(p) >= n for n, *_, p in axes),
        }

    def boundaries(self, valid: Case) -> Iterator[NewValues]:
        for axis in range(valid.rank):
            for bad in (0, -1):
                yield {"stride": with_item(valid.stride, axis, bad)}
                yield {"dilation": with_item(valid.dilation, axis, bad)}
            yield with_taps(valid, axis, 0)
            yield from self.edges(valid, axis)
        for bad in (0, -1):
            yield from ({"stride": (bad,) * valid.rank}, {"dilation": (bad,) * valid.rank})
            yield {"groups": bad}

    def edges(self, valid: Case, axis: int) -> Iterator[NewValues]:
        """The largest kernel that fits, and then larger ones."""
        if valid.pad not in ("same", "same_lower"):
            fits = valid.window.largest_kernel[axis]
            for length in (fits, fits + 1, fits + 1 + valid.stride[axis]):
                yield with_taps(valid, axis, length)

    def plainer(self, case: Case) -> Iterator[NewValues]:
        ones = (1,) * case.rank
        unpadded = {"pad": ((0, 0),) * case.rank, "pad_mode": "zeros"}
        yield from ({"stride": ones, "output_pad": (0,) * case.rank}, unpadded)
        yield from (case.window.in_numbers(), {"pad": tuple((max(p),) * 2 for p in case.padding)})
        # A kernel of one tap fits wherever the padding or dilation was what made room.
        yield unpadded | case.with_kernel(ones)
        yield unpadded | {"x": case.x[:2] + tuple(map(max, case.size, case.span))}
        yield from super().plainer(case)

    def resized(self, case: Case, scale: Scale) -> Iterator[NewValues]:
        """The input may follow the kernel's span, so that there are as many windows as before."""
        for change in super().resized(case, scale):
            yield change
            if "x" not in change and (span := case.replace(**change).span) != case.span:
                axes = zip(case.size, span, case.span, strict=True)
                yield change | {"x": (*case.x[:2], *(max(n + a - b, 1) for n, a, b in axes))}

    def mixed(self, case: Case, other: Case, pick: Pick) -> NewValues:
        change = super().mixed(case, other, pick)
        if not isinstance(change["pad"], str):
            change["pad"] = mixed_axes(case.padding, other.padding, pick)
        return change


def with_taps(case: Case, axis: int, length: int) -> NewValues:
    return case.with_kernel(with_item(case.kernel, axis, length))


def padding_level(case: Case) -> object:
    if isinstance(case.pad, str):
        return case.pad, case.symmetric
    if case.negative or not case.padded:
        return case.negative
    return sign(sum(case.before) - sum(case.after)), case.symmetric and len(set(case.pad)) == 1


def _per_axis(values: Sequence[int]) -> object:
    return band(values[0], 1, 2) if len(set(values)) == 1 else ("mixed", values[-1] == max(values))
