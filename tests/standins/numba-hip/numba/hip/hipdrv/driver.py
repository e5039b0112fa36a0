from cuda import cuda

BITCODE = cuda.CUjitInputType.HIPRTC_JIT_INPUT_LLVM_BITCODE


class Driver:
    def cuLinkAddData(self, handle, kind, bitcode, size):
        assert len(bitcode) == size

    def _check_cuda_python_error(self, call, returned):
        return returned[1:]

    def __getattr__(self, name):
        raise RuntimeError(f"{name} results in hipErrorNoDevice")


driver = Driver()


class Device:
    def __init__(self, number):
        driver.cuDeviceGet(number)


class CudaPythonLinker:
    handle = 1

    def complete(self):
        return driver.cuLinkComplete(self.handle)
