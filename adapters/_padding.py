"""Padding for frameworks that take no negative amounts."""

from opconform.case import Case


def unsigned_padding(case: Case) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """(before, after, before, after...), and the output padding.

    A transposed `same` may run on past the last window, which is what output padding does. An
    invalid call, or one that asks for negative padding, stays as it is.
    """
    movable = case.computable and not case.negative
    beyond = [max(-after, 0) if movable else 0 for after in case.after]
    pairs = zip(case.before, case.after, beyond, strict=True)
    padding = tuple(n for before, after, extra in pairs for n in (before, after + extra))
    return padding, tuple(map(sum, zip(case.output_pad, beyond, strict=True)))
