"""OpenVINO told to compute in float32, where by default it may choose a narrower format."""

from typing import ClassVar

from opconform.adapters.openvino import OpenVino


class OpenVinoFloat32(OpenVino):
    config: ClassVar[dict[str, str]] = {"INFERENCE_PRECISION_HINT": "f32"}
