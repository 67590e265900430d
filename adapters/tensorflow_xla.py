"""TensorFlow with each call compiled by XLA."""

import tensorflow as tf

from opconform.adapter import Function
from opconform.adapters.tensorflow import TensorFlow
from opconform.case import Case


class TensorFlowXla(TensorFlow):
    sample = 4

    def compile(self, case: Case, operator: Function) -> Function:
        return super().compile(case, tf.function(operator, jit_compile=True, autograph=False))
