"""The base class of every backend."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from opconform.cases.case import DTYPES, Case

Function = Callable[..., Any]


class Adapter:
    """Translates a case into a framework's public call. It never validates, repairs or judges.

    Define the operators that the backend has. Tensors are in (N, C, spatial...) order:

        def prelu(self, case, x, w): ...
        def conv(self, case, x, w, bias=None): ...
        def conv_transpose(self, case, x, w, bias=None): ...
        def max_pool(self, case, x): ...
        def avg_pool(self, case, x): ...
        def pad(self, case, x): ...

    For gradients, define `<operator>_backward(self, case, dy, x, w, bias=None)`, returning one
    gradient per tensor, or override `differentiate`. The defaults suit a kernel on NumPy arrays.
    """

    #: Cases in other dtypes are unsupported.
    dtypes: ClassVar[Sequence[str]] = DTYPES
    #: The numbers of spatial axes that it convolves, pools and pads over. Empty: any.
    ranks: ClassVar[Sequence[int]] = ()
    #: Seconds that one small check may take.
    time_limit: ClassVar[float] = 30.0
    #: A slow backend runs only one in this many of a profile's calls, and all of a user's own.
    sample: ClassVar[int] = 1
    #: Whether `view` works. If not, every input arrives dense.
    strided: ClassVar[bool] = True
    #: Whether a process may fork after importing the adapter. If not, each worker imports it anew.
    forks: ClassVar[bool] = True
    #: Modules that the framework imports on first use. Loading them once spares each new worker.
    preload: ClassVar[Sequence[str]] = ("ml_dtypes",)
    #: Whether the framework is sound after it has raised. If not, the worker is then replaced.
    survives_errors: ClassVar[bool] = True

    def __init__(self, device: str) -> None:
        self.device = device

    @classmethod
    def devices(cls) -> list[str]:
        """The kinds of device that are present, in lower case."""
        return ["cpu"]

    def version(self) -> str:
        return ""

    def device_name(self) -> str:
        """The accelerator's model, if the device is one."""
        return ""

    def settings(self) -> dict[str, Any]:
        """The settings in force that change numerics."""
        return {}

    def unsupported(self, case: Case) -> str | None:
        """Why the backend cannot be asked for this case, decided without running it."""
        return None

    def composed(self, case: Case) -> bool:
        """Whether the case takes more than one public call, such as pad and then convolve."""
        return False

    def algorithm(self, case: Case) -> str | None:
        """Either "winograd" or "fft", where one may compute the case: they round differently."""
        return None

    def prepare(self, case: Case) -> None:
        """Runs before the case's tensors are made."""

    def tensor(self, array: NDArray[Any], dtype: str) -> Any:
        """A dense array as a tensor on the device. bfloat16 values arrive as float32."""
        if dtype == "bfloat16":
            import ml_dtypes  # noqa: F401  It teaches NumPy that name, and is slow to import.
        return array.astype(dtype)

    def view(self, storage: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        """A view of a dense tensor. Strides and offset count elements."""
        steps = [stride * storage.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(storage.reshape(-1)[offset:], shape, steps)

    def array(self, tensor: Any) -> NDArray[Any]:
        """A tensor's values, in any NumPy dtype that holds them exactly."""
        return np.asarray(tensor)

    def dtype(self, tensor: Any) -> str:
        return str(tensor.dtype).rpartition(".")[2].lower()

    def device_of(self, tensor: Any) -> str:
        """The kind of device that computed a result."""
        return self.device

    def compile(self, case: Case, operator: Function) -> Function:
        """`operator(*tensors)` as this backend runs it. Reused when only the data differs."""
        return operator

    def differentiate(self, case: Case, operator: Function) -> Function:
        """A function of (dy, *tensors) that returns y and then each tensor's gradient."""

        def step(dy: Any, *tensors: Any) -> Any:
            return operator(*tensors), *getattr(self, f"{case.op}_backward")(case, dy, *tensors)

        return step
