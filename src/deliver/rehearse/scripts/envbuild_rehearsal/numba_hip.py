"""The rehearsal's adapter for numba-hip.

numba-hip reaches the GPU through one object, `driver`, whose methods are HIP's calls. This replaces
those that need a device, and leaves the rest as they are.
"""

from __future__ import annotations

import ctypes
import itertools
import mmap
from typing import Any, Callable

from . import gpu, keep, stop

MEMORY = 128 << 30
BLOCK_SIZE = 256
# Linux's flag for memory that is only allocated once it is written. Python has it from 3.13 on.
MAP_NORESERVE = 0x4000

WITHOUT_EFFECT = [
    "cuInit",
    "cudaSetDevice",
    "cuCtxSynchronize",
    "hipDeviceSynchronize",
    "cuDevicePrimaryCtxRelease",
    "cuDevicePrimaryCtxReset",
    "cuMemHostRegister",
    "cuMemHostUnregister",
    "cuModuleUnload",
    "cuFuncSetCacheConfig",
    "cuStreamSynchronize",
    "cuStreamWaitEvent",
    "cuStreamDestroy",
    "cuEventRecord",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuEventDestroy",
]
MAKING_A_HANDLE = ["cuDevicePrimaryCtxRetain", "cuModuleGetFunction", "cuStreamCreate", "cuEventCreate"]

LINK_STEPS: list[tuple[str, list[str]]] = [
    ("LINK_BC_TO_BC", []),
    ("CODEGEN_BC_TO_RELOCATABLE", ["-O3"]),
    ("LINK_RELOCATABLE_TO_EXECUTABLE", []),
]


class Memory:
    """Imitates the GPU's memory with the host's."""

    def __init__(self) -> None:
        self.blocks: dict[int, mmap.mmap] = {}

    def allocate(self, size: int, *_flags: object) -> int:
        block = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | MAP_NORESERVE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self.blocks[address] = block
        return address

    def free(self, address: Any) -> None:
        del self.blocks[int(address)]

    def extent(self, address: Any) -> tuple[int, int]:
        start = max(start for start in self.blocks if start <= int(address))
        return start, len(self.blocks[start])

    def calls(self) -> dict[str, Callable[..., object]]:
        calls: dict[str, Callable[..., object]] = {
            "cuMemGetInfo": lambda: (MEMORY, MEMORY),
            "cuMemGetAddressRange": self.extent,
            "cuMemHostGetDevicePointer": lambda address, _flags: address,
        }
        calls.update(dict.fromkeys(["cuMemAlloc", "cuMemAllocManaged", "cuMemHostAlloc"], self.allocate))
        calls.update(dict.fromkeys(["cuMemFree", "cuMemFreeHost"], self.free))
        for end in ("", "Async"):
            calls[f"cuMemsetD8{end}"] = lambda to, byte, size, *_: ctypes.memset(int(to), byte, size)
            for way in ("HtoD", "DtoH", "DtoD"):
                calls[f"cuMemcpy{way}{end}"] = lambda to, source, size, *_: ctypes.memmove(int(to), int(source), size)
        return calls


def describe(device: Any, number: int) -> None:
    """Replaces `Device.__init__`, which queries the GPU."""
    device.id, device.amdgpu_arch = number, gpu()
    device.name, device.uuid = f"rehearsed {gpu()}", "GPU-rehearsed"
    device.attributes, device.primary_context = {}, None
    device.WARP_SIZE, device.MAX_THREADS_PER_BLOCK = 64 if gpu().startswith("gfx9") else 32, 1024


def name_unanswered_calls(driver: Any) -> None:
    """Gives a clear error for a call that needs a GPU and has no replacement here.

    It would otherwise fail with `hipErrorNoDevice`, which looks like a fault in the user's program.
    """
    check = driver._check_cuda_python_error

    def checked(call: str, returned: Any) -> Any:
        if returned[0].name == "hipErrorNoDevice":
            raise RuntimeError(f"a rehearsal cannot answer {call}, which needs a GPU; try `envbuild smoke --emulate`")
        return check(call, returned)

    driver._check_cuda_python_error = checked


def link(comgr: Any, bitcodes: list[bytes]) -> bytes:
    """Links with the same comgr steps as hiprtc's linker, which cannot be used without a GPU."""
    data = comgr.DataSet()
    for number, bitcode in enumerate(bitcodes):
        data.add_data(comgr.Data(f"input{number}.bc", "BC", bitcode))
    done = []  # The actions must stay alive, because each one owns its results.
    for step, options in LINK_STEPS:
        action = comgr.Action(step, isa_name=f"amdgcn-amd-amdhsa--{gpu()}", logging=True, options=options)
        done.append(action)
        try:
            action.do_action(data)
        except RuntimeError:
            log = action.result_data_set.get_data("LOG", 0).get_data_bytes().decode(errors="replace")
            raise RuntimeError(f"HIPRTC_ERROR_LINKING in comgr's {step}:\n{log}") from None
        data = action.result_data_set
    return bytes(data.get_data("EXECUTABLE", 0).get_data_bytes())


def link_without_gpu(hip: Any) -> None:
    driver, comgr = hip.hipdrv.driver, hip.util.comgrutils.comgr
    add_data = driver.driver.cuLinkAddData
    inputs: dict[int, list[bytes]] = {}

    def add(handle: Any, kind: object, bitcode: bytes, *more: object) -> None:
        add_data(handle, kind, bitcode, *more)
        inputs.setdefault(int(handle), []).append(bitcode)

    driver.driver.cuLinkAddData = add
    # ROCm 10's bindings have no `ext`, and offer its classes themselves.
    driver.CudaPythonLinker.complete = lambda self: link(getattr(comgr, "ext", comgr), inputs.pop(int(self.handle)))


def attach(hip: Any) -> None:
    handles = itertools.count(1)
    contexts: list[int] = []

    def load(code: Any) -> int:
        keep("a Numba kernel", bytes(code))
        return next(handles)

    calls: dict[str, Callable[..., object]] = {
        "cuDeviceGetCount": lambda: 1,
        "cudaGetDevice": lambda: 0,
        "cuCtxGetDevice": lambda: 0,
        "cuCtxPushCurrent": contexts.append,
        "cuCtxPopCurrent": contexts.pop,
        "cuCtxGetCurrent": lambda: contexts[-1] if contexts else 0,
        "cuOccupancyMaxPotentialBlockSize": lambda *_: (1, BLOCK_SIZE),
        "cuEventElapsedTime": lambda *_: 0.0,
        "cuFuncGetAttribute": lambda *_: BLOCK_SIZE,
        "cuModuleLoadData": load,
        "hipModuleLaunchKernel": lambda *_: stop(),
        "hipModuleLaunchCooperativeKernel": lambda *_: stop(),
        **dict.fromkeys(WITHOUT_EFFECT, lambda *_: None),
        **dict.fromkeys(MAKING_A_HANDLE, lambda *_: next(handles)),
        **Memory().calls(),
    }
    vars(hip.hipdrv.driver.driver).update(calls)
    hip.hipdrv.driver.Device.__init__ = describe
    name_unanswered_calls(hip.hipdrv.driver.driver)
    link_without_gpu(hip)
