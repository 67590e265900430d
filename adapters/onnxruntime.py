"""ONNX Runtime: each call is a small model, with its weights as constants."""

import ctypes
import os
from typing import Any

# Read as the library loads. The call below is for Windows builds, which ignore it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from opconform.adapter import Adapter
from opconform.adapters._cudnn import cudnn_algorithm
from opconform.adapters._environment import variables
from opconform.adapters._onednn import onednn_settings
from opconform.adapters._onnx import OP_TYPES, OPSET, onnx_nodes, opset, slope_shape
from opconform.cases.case import Case

ort.disable_telemetry_events()

#: Up to this one, as in most exported models, AveragePool has a kernel of its own.
OLDER_OPSET = 18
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
NO_CPU_KERNEL = {
    **dict.fromkeys(("conv", "conv_transpose", "avg_pool"), ("float64", "bfloat16")),
    "max_pool": ("bfloat16",),
}
CUDA_OPTIONS = ("use_tf32", "cudnn_conv_algo_search", "prefer_nhwc")
VARIABLES = ("MLAS_NCHWC_FILTERSET_BALANCE", "MLAS_NCHWC_FSS_TARGET", "NVIDIA_TF32_OVERRIDE")


class OnnxRuntime(Adapter):
    @classmethod
    def devices(cls) -> list[str]:
        built_in = ort.get_available_providers()
        return [name for name in PROVIDERS if PROVIDERS[name] in built_in and cls(name)._starts()]

    def version(self) -> str:
        return str(ort.__version__)

    def settings(self) -> dict[str, Any]:
        settings = {
            "provider": PROVIDERS[self.device],
            "opset": OPSET,
            "graph_optimization_level": ort.SessionOptions().graph_optimization_level.name,
        }
        if self.device == "cuda":
            options = self._trial_session().get_provider_options()[PROVIDERS["cuda"]]
            settings |= {name: options[name] for name in CUDA_OPTIONS if name in options}
        if self.device in ("dnnl", "openvino"):
            settings |= onednn_settings()
        return settings | variables(*VARIABLES)

    def unsupported(self, case: Case) -> str | None:
        if case.w_type != "tensor":
            return "a model's weight is always a tensor"
        if self.device == "cpu" and case.dtype in NO_CPU_KERNEL.get(case.op, ()):
            operator = "convolution" if "w" in case.operands else OP_TYPES[case.op]
            return f"the CPU provider lists no {case.dtype} {operator} among its kernels"
        return None

    def composed(self, case: Case) -> bool:
        return case.op != "pad" and case.pad_mode != "zeros"

    def algorithm(self, case: Case) -> str | None:
        return cudnn_algorithm(self.device, case)

    def prelu(self, case: Case, x: Any, w: Any) -> Any:
        return self._infer(case, x, w=w.reshape(slope_shape(case)) if len(case.w) == 1 else w)

    def conv(self, case: Case, x: Any, w: Any, bias: Any = None) -> Any:
        return self._infer(case, x, w=w, bias=bias)

    conv_transpose = conv

    def max_pool(self, case: Case, x: Any) -> Any:
        return self._infer(case, x)

    avg_pool = pad = max_pool

    def _infer(self, case: Case, x: Any, **constants: Any) -> Any:
        version = OLDER_OPSET if _older_average(case) else opset(case)
        session = self._session(onnx_nodes(case), version, case.x, case.dtype, constants)
        if case.dtype == "bfloat16" and case.x_type == "tensor":
            return _run_bfloat16(session, x)
        return session.run(None, {"x": x})[0]

    def _session(
        self, nodes: list[Any], version: int, shape: Any, dtype: str, constants: dict[str, Any]
    ) -> Any:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        x = helper.make_tensor_value_info("x", element, shape)
        y = helper.make_empty_tensor_value_info("y")
        weights = [numpy_helper.from_array(v, k) for k, v in constants.items() if v is not None]
        model = helper.make_model_gen_version(
            helper.make_graph(nodes, "case", [x], [y], weights),
            opset_imports=[helper.make_opsetid("", version)],
        )
        options = ort.SessionOptions()
        if self.device != "cpu":  # A node that the provider cannot run must fail, not move.
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return ort.InferenceSession(
            model.SerializeToString(), options, [PROVIDERS[self.device]], enable_fallback=False
        )

    def _trial_session(self) -> Any:
        conv = helper.make_node("Conv", ["x", "w"], ["y"])
        weights = {"w": np.ones((1, 1, 3, 3), "float32")}
        return self._session([conv], OPSET, (1, 1, 4, 4), "float32", weights)

    def _starts(self) -> bool:
        """A provider is listed if it was compiled in, even with no hardware or driver for it."""
        try:
            self._trial_session()
        except Exception:
            return self.device == "cpu"
        return True


def _older_average(case: Case) -> bool:
    """The layout, which a session does not see, shares the averages out between two kernels."""
    if case.op != "avg_pool" or case.layout == "contiguous":
        return False
    return set(case.dilation) == {1} and opset(case) == OPSET


def _run_bfloat16(session: Any, x: Any) -> Any:
    """A session neither takes nor returns NumPy arrays of bfloat16, so these travel as bytes."""
    bits = np.array(x, order="C").view("uint16")
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    (y,) = session.run_with_ort_values(None, {"x": value})
    data = ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes())
    return np.frombuffer(data, helper.tensor_dtype_to_np_dtype(y.element_type())).reshape(y.shape())
