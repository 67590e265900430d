"""The operators, by the name that starts a case line."""

from opconform.reference.operator import Operator
from opconform.reference.operators.conv import Conv
from opconform.reference.operators.conv_transpose import ConvTranspose
from opconform.reference.operators.prelu import PReLU

OPERATORS: dict[str, Operator] = {
    "prelu": PReLU(),
    "conv": Conv(),
    "conv_transpose": ConvTranspose(),
}
