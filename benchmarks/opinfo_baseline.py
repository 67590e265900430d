"""PyTorch's OpInfo inputs for these operators, in three dtypes against float64, under pytest."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

NAMES = {f"nn.functional.conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)}
CHECKS = [
    (op, sample)
    for op in op_db
    if op.name in NAMES | {"nn.functional.prelu"}
    for dtype in (torch.float32, torch.float16, torch.bfloat16)
    for sample in op.reference_inputs("cpu", dtype)
]


@pytest.mark.parametrize(("op", "sample"), CHECKS)
def test_against_float64(op, sample):
    wide = sample.transform(lambda t: t.double() if isinstance(t, torch.Tensor) else t)
    expected = op(wide.input, *wide.args, **wide.kwargs)
    actual = op(sample.input, *sample.args, **sample.kwargs)
    scale = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    tolerance = 64 * torch.finfo(actual.dtype).eps * scale
    torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=0, equal_nan=True)
