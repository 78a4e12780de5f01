"""Just enough ctypes to call the stand-ins with no PyTorch."""

import ctypes
import sys
import threading
import time

import standin

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
NOT_READY = 600


class Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


ONE = Dim3(1, 1, 1)


class Library:
    def __init__(self, soname):
        self.soname = soname

    def __getattr__(self, name):
        function = standin.library(self.soname)[name]
        return lambda *words: function(*(ctypes.c_int64(word) if isinstance(word, int) else word for word in words))


runtime, driver, nccl = Library("libcudart.so.13"), Library("libcuda.so.1"), Library("libnccl.so.2")


def made(function, *arguments, before=()):
    """What a call that must succeed writes through the pointer that comes between `before` and `arguments`."""
    result = ctypes.c_uint64()
    assert function(*before, ctypes.byref(result), *arguments) == 0
    return result.value


def new_stream(blocking=False):
    return made(runtime.cudaStreamCreateWithFlags, int(not blocking))


def upload(*values):
    address = made(runtime.cudaMalloc, 4 * len(values))
    assert runtime.cudaMemcpy(address, (ctypes.c_int * len(values))(*values), 4 * len(values), HOST_TO_DEVICE) == 0
    return address


def download(address, count=1, stream=0):
    values = (ctypes.c_int * count)()
    assert runtime.cudaMemcpyAsync(values, address, 4 * count, DEVICE_TO_HOST, stream) == 0
    return list(values)


def pinned():
    return ctypes.c_int.from_address(made(runtime.cudaHostAlloc, 4, 0))


def write(target, value, stream):
    return driver.cuStreamWriteValue32_v2(stream, ctypes.byref(target), value, 0)


class Kernel:
    """Registered as nvcc's start-up code does it. The name's address serves as the host stub."""

    def __init__(self, name, owner=runtime):
        self.owner, self.stub = owner, ctypes.create_string_buffer(name.encode(), 64)
        register = standin.library(owner.soname)["__cudaRegisterFatBinary"]
        register.restype = ctypes.c_void_p
        getattr(owner, "__cudaRegisterFunction")(register(None), self.stub, self.stub, self.stub, -1, 0, 0, 0, 0, 0)

    def launch(self, stream=0, through=None):
        return (through or self.owner).cudaLaunchKernel(self.stub, ONE, ONE, 0, 0, stream)


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def stays_busy(stream):
    """Meaningful only with STANDIN_LAG_MS=0."""
    time.sleep(0.2)
    return runtime.cudaStreamQuery(stream) == NOT_READY


def run_named(scenarios):
    scenarios[sys.argv[1]]()
    print("passed")
