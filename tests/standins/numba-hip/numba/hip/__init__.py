"""Installs inside Numba, and imports each of the bindings."""

from rocm.llvm.c import core

from hip import hiprtc

from . import hipconfig
from .hipdrv.driver import BITCODE, CudaPythonLinker, Device, driver
from .util.comgrutils import bitcode

__all__ = ["compile_llvm_ir", "core", "hipconfig", "hiprtc", "jit", "to_device"]


def compile_llvm_ir(function, signature, amdgpu_arch):
    return bitcode(amdgpu_arch)


def to_device(array):
    address = driver.cuMemAlloc(array.nbytes)
    driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes)
    return address


class jit:
    def __init__(self, function):
        pass

    def __getitem__(self, shape):
        return self.launch

    def launch(self, *arguments):
        linker, code = CudaPythonLinker(), bitcode(Device(0).amdgpu_arch)
        driver.cuLinkAddData(linker.handle, BITCODE, code, len(code))
        driver.hipModuleLaunchKernel(driver.cuModuleLoadData(linker.complete()), *arguments)
