"""The layers of a torch.nn.Module, found by watching one forward pass."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn.modules import module as hooks
from torch.utils._python_dispatch import TorchDispatchMode

from opconform.errors import UsageError
from opconform.models.layers import RELATED, Layer, express, prelu_layer
from opconform.syntax import make_case

_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)
_TRANSPOSED = (torch.nn.ConvTranspose1d, torch.nn.ConvTranspose2d, torch.nn.ConvTranspose3d)


def torch_layers(model: Any, example: Any) -> list[Layer]:
    """`example` is a tensor, a tuple of arguments or a dict of keyword arguments."""
    if example is None:
        raise UsageError("a torch module needs an example input: check_model(module, example)")
    watcher = _Watcher(model)
    with ExitStack() as stack:
        for module in model.modules():  # Training would update the model's running statistics.
            stack.callback(setattr, module, "training", module.training)
            module.training = False
        stack.enter_context(hooks.register_module_forward_pre_hook(watcher.enter))
        stack.enter_context(hooks.register_module_forward_hook(watcher.leave, always_call=True))
        # Inference mode would show conv2d and its many siblings, not the one operator below them.
        with torch.inference_mode(False), torch.no_grad(), watcher:
            if isinstance(example, Mapping):
                model(**example)
            else:
                model(*example if isinstance(example, tuple) else [example])
    seen = {layer.name for layer in watcher.layers}
    return watcher.layers + [
        Layer(name, note="it did not run on the example input")
        for module, name in watcher.names.items()
        if isinstance(module, (*_CONVOLUTIONS, *_TRANSPOSED, torch.nn.PReLU)) and name not in seen
    ]


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Sees functional calls and TorchScript too, and the dtypes that autocast has chosen."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.names = {
            module: name or type(module).__name__ for name, module in model.named_modules()
        }
        self.running: list[tuple[Any, Any]] = [(model, ())]
        self.layers: list[Layer] = []

    def enter(self, module: Any, arguments: Any) -> None:
        if module in self.names:
            self.running.append((module, arguments))

    def leave(self, module: Any, *_: Any) -> None:
        if module in self.names:
            self.running.pop()

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, called = self.names[self.running[-1][0]], operator.name().partition(".")[0]
        if called in ("aten::convolution", "aten::_convolution"):
            self.layers.append(self._convolution(name, *args[:9]))
        elif called == "aten::_prelu_kernel":
            x, slope = args
            self.layers.append(
                prelu_layer(name, tuple(x.shape), tuple(slope.shape), **_storage(x, slope))
            )
        elif RELATED.search(called):
            self.layers.append(Layer(name, note=f"the spec does not cover {called}"))
        return operator(*args, **kwargs or {})

    def _convolution(self, name: str, x: Any, w: Any, bias: Any, *rest: Any) -> Layer:
        stride, pad, dilation, transposed, output_pad, groups = rest
        shape, arguments = tuple(x.shape), _storage(x, w)
        arguments |= {"stride": stride, "pad": pad, "dilation": dilation, "groups": groups}
        module, inputs = self.running[-1]
        if transposed:
            arguments["output_pad"] = output_pad
        elif inputs and type(module) in _CONVOLUTIONS:
            # The layer may have padded x already. The case is the layer as its user wrote it.
            shape = shape[:2] + tuple(inputs[0].shape[2 - len(shape) :])
            arguments |= {"pad": module.padding, "pad_mode": module.padding_mode}
        op = "conv_transpose" if transposed else "conv"
        return express(
            name, lambda: make_case(op, shape, tuple(w.shape), bias=bias is not None, **arguments)
        )


def _storage(x: Any, w: Any) -> dict[str, Any]:
    keys = {}
    for prefix, tensor in {"": x, "w_": w}.items():
        keys[f"{prefix}dtype"] = str(tensor.dtype).removeprefix("torch.")
        last = tensor.dim() > 2 and tensor.movedim(1, -1).is_contiguous()
        if last and not tensor.is_contiguous():
            keys[f"{prefix}layout"] = "channels_last"
    return keys
