"""Noticing the convolutions and quantisers that a Keras model calls as plain functions."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any

from opconform.models.layers import QUANTISER, RELATED

_FRAMEWORKS = ("keras", "tensorflow", "jax", "flax", "torch")
_FAKE_QUANTISER = re.compile(r"fake_quant|and_dequant")
#: What a tf.function runs once it has been traced. Its Python code does not run again.
_TRACED = "ConcreteFunction._call_flat"


class Calls:
    """A layer's `call` may use any framework's functions, and only a profiler sees them all."""

    def __init__(self, parts: Mapping[str, Any]) -> None:
        self._names = {id(part): name for name, part in parts.items()}
        #: For each part that may have computed a convolution or PReLU, the function that did.
        self.suspects: dict[str, str] = {}
        #: A quantiser that has run, if any has.
        self.quantiser = ""

    @contextmanager
    def watching(self) -> Iterator[None]:
        previous: Any = sys.getprofile()
        sys.setprofile(self._notice)
        try:
            yield
        finally:
            if hasattr(previous, "enable"):  # cProfile's cannot be set like a function.
                previous.enable()
            else:
                sys.setprofile(previous)

    def _notice(self, frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call":
            module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        elif event == "c_call":
            module, function = builtin.__module__, builtin.__name__
        else:
            return
        qualified = frame.f_code.co_qualname if event == "call" else function
        if function == "call" and QUANTISER.search(kind := qualified.split(".")[-2:][0]):
            self.quantiser = kind
        if str(module).partition(".")[0] not in _FRAMEWORKS:
            return
        if _FAKE_QUANTISER.search(function):
            self.quantiser = self.quantiser or function
        elif RELATED.search(function) or qualified == "PReLU.call":
            self.suspects.setdefault(self._part_around(frame), qualified)
        elif qualified == _TRACED:
            self.suspects.setdefault(self._part_around(frame), "a tf.function")

    def _part_around(self, frame: FrameType | None) -> str:
        while frame:
            if name := self._names.get(id(frame.f_locals.get("self"))):
                return name
            frame = frame.f_back
        return ""
