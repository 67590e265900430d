"""ONNX's names for our operators and paddings, for reading models and for writing them."""

OP_TYPES = {"conv": "Conv", "conv_transpose": "ConvTranspose", "prelu": "PRelu"}
AUTO_PAD = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER", "valid": "VALID"}
