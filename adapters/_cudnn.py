"""Where cuDNN, which the frameworks call on NVIDIA cards, may leave the direct sum."""

from opconform.cases.case import Case


def cudnn_algorithm(device: str, case: Case) -> str | None:
    """Its Winograd and FFT kernels need a stride and a dilation of 1. It chooses by itself."""
    if device != "cuda" or "w" not in case.operands or case.taps == 1:
        return None
    if max((*case.stride, *case.dilation), default=1) > 1:
        return None
    return "winograd" if case.kernel in ((3, 3), (5, 5)) else "fft"
