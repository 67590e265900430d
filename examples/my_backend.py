from my_kernel import conv2d

from opconform import Adapter


class MyBackend(Adapter):
    dtypes = ("float32",)
    ranks = (2,)

    def unsupported(self, case):
        if case.groups != 1 or case.pad_mode != "zeros":
            return "no groups, and padding with zeros only"
        return None

    def conv(self, case, x, w, bias=None):
        return conv2d(x, w, bias, case.stride, case.padding, case.dilation)
