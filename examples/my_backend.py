from my_kernel import conv2d

from opconform import Adapter


class MyBackend(Adapter):
    dtypes = ("float32",)

    def unsupported(self, case):
        if case.rank != 2 or case.groups != 1 or case.pad_mode != "zeros":
            return "only 2-D, without groups, padded with zeros"
        return None

    def conv(self, case, x, w, bias=None):
        return conv2d(x, w, bias, case.stride, case.padding, case.dilation)
