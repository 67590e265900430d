"""NumPy, as an example of a built-in backend."""

from typing import Any

import numpy as np

from opconform.adapter import Adapter
from opconform.cases.case import Case


class NumPy(Adapter):
    def version(self) -> str:
        return np.__version__

    def leaky_relu(self, case: Case, x: Any) -> Any:
        return x * _factor(x, case.alpha)

    def leaky_relu_backward(self, case: Case, dy: Any, x: Any) -> Any:
        return (dy * _factor(x, case.alpha),)


def _factor(x: Any, alpha: float) -> Any:
    return np.where(x > 0, 1, np.asarray_chkfinite(alpha)).astype(x.dtype)
