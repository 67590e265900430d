"""Making a convolution that may be refused into one that may not, transposed or not."""

from opconform.reference.call import Call, NewValues
from opconform.reference.clauses import Clause
from opconform.reference.operators.conv import clauses
from opconform.reference.window_repairs import positive, repair_window


def conv_repair(call: Call, reason: Clause | str) -> NewValues:
    match reason:
        case clauses.BAD_RANK if not call.rank:
            x = (call.batch, call.in_channels, 1)
            return {"x": x, "stride": (1,), "dilation": (1,), "output_pad": (0,), "pad": ((0, 0),)}
        case clauses.BAD_RANK:
            return {"w": (*call.w, 1, 1)[:2] + call.kernel}
        case clauses.BAD_GROUPS if not 1 <= call.groups <= max(call.w[0], call.in_channels):
            return {"groups": 1}
        case clauses.BAD_GROUPS:
            return {"w": (max(call.w[0] // call.groups, 1) * call.groups, *call.w[1:])}
        case clauses.BAD_CHANNELS:
            channels = call.w[0] if call.transposed else call.w[1] * call.groups
            return {"x": (call.batch, channels, *call.size)}
        case clauses.BAD_BIAS:
            return {"bias": (call.out_channels,)}
        case clauses.BAD_DTYPE:
            return call.in_one_dtype(call.dtype)
    change = repair_window(call, reason)
    return change | {"w": positive(call.w)} if "x" in change else change
