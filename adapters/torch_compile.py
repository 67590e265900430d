"""PyTorch under `torch.compile`, with its default compiler."""

import os

# The workers already fill the cores, and each would start a pool of compilers.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch

from opconform.adapter import Function
from opconform.adapters.torch import Torch
from opconform.case import Case


class TorchCompile(Torch):
    time_limit = 300.0
    sample = 40
    preload = ("torch._inductor.compile_fx",)

    def compile(self, case: Case, operator: Function) -> Function:
        # After a few recompilations of one function, torch would silently run it eagerly.
        torch.compiler.reset()
        compiled: Function = torch.compile(operator)
        return compiled
