"""Axis orders for frameworks that put channels last."""


def channels_last(ndim: int) -> tuple[int, ...]:
    """(N, C, spatial...) to (N, spatial..., C)."""
    return (0, *range(2, ndim), 1)


def channels_first(ndim: int) -> tuple[int, ...]:
    """(N, spatial..., C) to (N, C, spatial...)."""
    return (0, ndim - 1, *range(1, ndim - 1))


def kernel_first(ndim: int) -> tuple[int, ...]:
    """(A, B, kernel...) to (kernel..., B, A)."""
    return (*range(2, ndim), 1, 0)
