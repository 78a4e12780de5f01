"""What CUPTI reports, what it costs, and whether it can be handed on."""

import ctypes
import os
import shutil
import subprocess
import time
from typing import NamedTuple

from machine import (
    Gpu,
    NotTestable,
    cupti,
    driver,
    expect,
    fact,
    failing_driver_call,
    made,
    must,
    needs_hardware,
    parameters,
    runtime,
)
from of_code import name_by

DRIVER, RUNTIME, RESOURCE = 1, 2, 3
MODULE_LOADED = 6
RARE_CALLS = ("cuModuleLoad", "cuLibraryLoad", "cuModuleGetFunction", "cuLibraryGetKernel", "cuLibraryGetModule")
PROFILER_SIGNS = (
    "CUDA_INJECTION64_PATH",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
    "NV_NSIGHT_INJECTION_PORT_BASE",
    "NV_SANITIZER_INJECTION_PORT_BASE",
)


class CallbackData(ctypes.Structure):
    _fields_ = [
        ("exiting", ctypes.c_int),
        ("function", ctypes.c_char_p),
        ("parameters", ctypes.POINTER(ctypes.c_uint64)),
        ("result", ctypes.POINTER(ctypes.c_int)),
        ("symbol", ctypes.c_char_p),
    ]


Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint, ctypes.POINTER(CallbackData))


class Seen(NamedTuple):
    function: str
    result: int = 0
    symbol: bytes | None = None
    kernel: int = 0


class Subscriber:
    """It subscribes as libguard does, and lists the calls that have ended."""

    every = []

    def __init__(self, *domains, on_launch=lambda subscriber: None):
        self.seen, self.on_launch, self.callback = [], on_launch, Callback(self.note)
        # CUPTI may call back for as long as the process lives.
        self.every.append(self)
        self.handle = made(cupti.cuptiSubscribe, self.callback, 0)
        for domain in domains:
            must(cupti.cuptiEnableDomain, 1, self.handle, domain)
        must(cupti.cuptiEnableCallback, 1, self.handle, RESOURCE, MODULE_LOADED)

    def note(self, _, domain, number, pointer):
        if domain == RESOURCE:
            self.seen.append(Seen("a module load"))
        elif (call := pointer.contents).exiting:
            function = call.function.decode()
            if "LaunchKernel" in function:
                self.seen.append(Seen(function, call.result[0], call.symbol, call.parameters[0]))
                self.on_launch(self)
            else:
                self.seen.append(Seen(function, call.result[0] if domain == DRIVER else 0))

    def during(self, function):
        self.seen.clear()
        function()
        return list(self.seen)


def launches(seen, prefix="cuLaunch"):
    return [call for call in seen if call.function.lstrip("_").startswith(prefix)]


def cuda_tensor():
    import torch

    return torch.ones(64, 64).cuda()


@fact
def runtime_launch_nests_driver_launch():
    """One launch through the runtime is one driver callback with the kernel's name, and so is one by cuBLAS."""
    tensor = cuda_tensor()
    subscriber = Subscriber(DRIVER)
    own, blas = launches(subscriber.during(tensor.cos)), launches(subscriber.during(lambda: tensor @ tensor))
    named = len(own) == 1 and b"elementwise" in (own[0].symbol or b"") and blas and all(c.symbol for c in blas)
    return expect(named, str([(call.function, (call.symbol or b"")[:40]) for call in own + blas]))


@fact
def lazy_load_is_reported():
    """A kernel's first launch shows as a module load, or as one of the calls that `auto` keeps watching."""
    tensor = cuda_tensor()
    names = {call.function for call in Subscriber(DRIVER).during(tensor.ceil)}
    return expect(any(name.startswith((*RARE_CALLS, "a module load")) for name in names), str(sorted(names)))


@fact
def pytorch_kernel_has_name():
    """cuKernelGetName names the cudaKernel_t of one of PyTorch's kernels."""
    tensor = cuda_tensor()
    (launch,) = launches(Subscriber(RUNTIME).during(tensor.cos), "cudaLaunchKernel")
    is_stub = ctypes.CDLL(None).dladdr(ctypes.c_void_p(launch.kernel), ctypes.create_string_buffer(64)) != 0
    kernel = made(runtime.cudaGetKernel, launch.kernel) if is_stub else launch.kernel
    error, name = name_by(driver.cuKernelGetName, kernel)
    return expect(error == 0 and b"elementwise" in name, f"{error}, {(name or b'')[:50]}; a host stub: {is_stub}")


@fact
def failed_call_is_reported():
    """A driver call that fails is reported with its name and its error."""
    Gpu()
    seen = Subscriber(DRIVER).during(failing_driver_call)
    return expect(any(call.function == "cuDeviceGetAttribute" and call.result != 0 for call in seen), str(seen))


@fact
def callback_can_narrow_itself():
    """From inside a callback, the driver's domain can be switched off and single calls on, found by their names."""

    def narrow(subscriber):
        results.append(cupti.cuptiEnableDomain(0, subscriber.handle, DRIVER))
        for number in range(1, 2048):
            name = ctypes.c_char_p()
            cupti.cuptiGetCallbackName(DRIVER, number, ctypes.byref(name))
            if (name.value or b"").decode().startswith(RARE_CALLS):
                results.append(cupti.cuptiEnableCallback(1, subscriber.handle, DRIVER, number))

    gpu, results = Gpu(), []
    subscriber = Subscriber(DRIVER, on_launch=narrow)
    gpu.spin(0)
    names = {call.function for call in subscriber.during(Gpu)}
    narrowed = set(results) == {0} and "cuModuleLoadData" in names and "cuLaunchKernel" not in names
    return expect(narrowed, f"results {set(results)}; then it saw {sorted(names)}")


@fact
def one_subscriber():
    """A second subscriber gets error 39, until the first has left."""
    Gpu()
    first, second = Subscriber(DRIVER), ctypes.byref(ctypes.c_void_p())
    results = [cupti.cuptiSubscribe(second, first.callback, 0)]
    must(cupti.cuptiUnsubscribe, first.handle)
    results.append(cupti.cuptiSubscribe(second, first.callback, 0))
    return expect(results == [39, 0], f"it got {results}")


@fact
def profiler_works_after_unsubscribe():
    """torch.profiler gets its GPU trace after another subscriber has come and gone."""
    import torch

    subscriber = Subscriber(DRIVER)
    tensor = cuda_tensor()
    expect(launches(subscriber.during(tensor.cos)), "the first subscriber saw nothing")
    must(cupti.cuptiUnsubscribe, subscriber.handle)
    with torch.profiler.profile() as profile:
        tensor.cos()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() if "elementwise_kernel" in event.name]
    return expect(kernels, f"{len(kernels)} kernels in the trace")


@fact
def subscriber_is_cheap():
    """An idle subscriber adds under 0.5 us to a launch, and a launch's callbacks under 3 us."""
    gpu, arguments = Gpu(), parameters(0)
    words = [ctypes.c_int64(word) for word in (gpu.functions["spin"], 1, 1, 1, 1, 1, 1, 0, gpu.stream)]
    launch = driver.handle.cuLaunchKernel

    def microseconds():
        samples = []
        for _ in range(200):
            start = time.perf_counter()
            for _ in range(100):
                launch(*words, arguments, None)
            samples.append((time.perf_counter() - start) * 1e4)
            must(driver.cuStreamSynchronize, gpu.stream)
        return sorted(samples)[len(samples) // 20]

    microseconds()
    alone = microseconds()
    # A C function that ignores its arguments, since a Python one would be most of the cost.
    subscriber = made(cupti.cuptiSubscribe, ctypes.CDLL(None).pthread_self, 0)
    must(cupti.cuptiEnableDomain, 1, subscriber, DRIVER)
    busy = microseconds() - alone
    must(cupti.cuptiEnableDomain, 0, subscriber, DRIVER)
    must(cupti.cuptiEnableCallback, 1, subscriber, RESOURCE, MODULE_LOADED)
    idle = microseconds() - alone
    needs_hardware()
    return expect(idle < 0.5 and busy < 3, f"a launch takes {alone:.2f} us; idle {idle:+.2f}, callbacks {busy:+.2f}")


@fact
def nsight_leaves_a_sign():
    """Nsight Compute and compute-sanitizer set one of the variables that keep libguard from subscribing."""
    signs, path = {}, f"{os.environ['PATH']}:/usr/local/cuda/bin"
    for tool in filter(None, (shutil.which(name, path=path) for name in ("ncu", "compute-sanitizer"))):
        output = subprocess.run([tool, shutil.which("env")], capture_output=True, text=True, timeout=15).stdout
        if "PATH=" in output:
            signs[os.path.basename(tool)] = [name for name in PROFILER_SIGNS if f"{name}=" in output]
    if not signs:
        raise NotTestable("neither runs here")
    return expect(all(signs.values()), str(signs))
