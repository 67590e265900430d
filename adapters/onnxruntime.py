"""ONNX Runtime: each call is a small model, with its weights as constants."""

import os
from typing import Any

# Read as the library loads. The call below is for Windows builds, which ignore it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from onnx import helper, numpy_helper

from opconform.adapter import Adapter
from opconform.adapters._onnx import onnx_nodes, slope_shape
from opconform.case import Case

ort.disable_telemetry_events()

#: The first with circular padding. Every release since 1.15 loads it.
OPSET = 19
IR_VERSION = 9
PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "rocm": "ROCMExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
    "directml": "DmlExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
    "ascend": "CANNExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
    "dnnl": "DnnlExecutionProvider",
    "xnnpack": "XnnpackExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
}


class OnnxRuntime(Adapter):
    dtypes = ("float32", "float16", "float64", "int32")

    @classmethod
    def devices(cls) -> list[str]:
        built_in = ort.get_available_providers()
        return [name for name in PROVIDERS if PROVIDERS[name] in built_in and cls(name)._starts()]

    def version(self) -> str:
        return str(ort.__version__)

    def settings(self) -> dict[str, Any]:
        options = ort.SessionOptions()
        return {
            "provider": PROVIDERS[self.device],
            "opset": OPSET,
            "graph_optimization_level": options.graph_optimization_level.name,
        }

    def unsupported(self, case: Case) -> str | None:
        if case.w_type != "tensor":
            return "a model's weight is always a tensor"
        if self.device == "cpu" and case.windowed and case.dtype == "float64":
            return "the CPU provider lists no float64 convolution among its kernels"
        return None

    def composed(self, case: Case) -> bool:
        return case.pad_mode != "zeros"

    def prelu(self, case: Case, x: Any, w: Any) -> Any:
        return self._infer(case, x, w=w.reshape(slope_shape(case)) if len(case.w) == 1 else w)

    def conv(self, case: Case, x: Any, w: Any, bias: Any = None) -> Any:
        return self._infer(case, x, w=w, bias=bias)

    conv_transpose = conv

    def _infer(self, case: Case, x: Any, **constants: Any) -> Any:
        session = self._session(onnx_nodes(case), case.x, case.dtype, constants)
        return session.run(None, {"x": x})[0]

    def _session(self, nodes: list[Any], shape: Any, dtype: str, constants: dict[str, Any]) -> Any:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        x = helper.make_tensor_value_info("x", element, shape)
        y = helper.make_empty_tensor_value_info("y")
        weights = [numpy_helper.from_array(v, k) for k, v in constants.items() if v is not None]
        model = helper.make_model(
            helper.make_graph(nodes, "case", [x], [y], weights),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        options = ort.SessionOptions()
        if self.device != "cpu":  # A node that the provider cannot run must fail, not move.
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return ort.InferenceSession(
            model.SerializeToString(), options, [PROVIDERS[self.device]], enable_fallback=False
        )

    def _starts(self) -> bool:
        """A provider is listed if it was compiled in, even with no hardware or driver for it."""
        conv = helper.make_node("Conv", ["x", "w"], ["y"])
        try:
            self._session([conv], (1, 1, 4, 4), "float32", {"w": np.ones((1, 1, 3, 3), "float32")})
        except Exception:
            return self.device == "cpu"
        return True
