"""Scenarios for CUPTI's callbacks. Each runs in its own process."""

import ctypes
import os
import signal

import standin
from bindings import Kernel, Library, made, nccl, run_named, runtime, upload

cupti = Library("libcupti.so.13")
DRIVER, RUNTIME, RESOURCE = 1, 2, 3


class CallbackData(ctypes.Structure):
    _fields_ = [
        ("exiting", ctypes.c_int),
        ("function", ctypes.c_char_p),
        ("parameters", ctypes.c_void_p),
        ("result", ctypes.POINTER(ctypes.c_int)),
        ("symbol", ctypes.c_char_p),
    ]


Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint, ctypes.POINTER(CallbackData))
seen = []


@Callback
def _note(_, domain, callback_id, pointer):
    if domain == RESOURCE:
        seen.append("module")
    elif pointer.contents.exiting:
        seen.append((pointer.contents.function, pointer.contents.symbol, pointer.contents.result[0]))


def _subscribe(callback):
    subscriber = made(cupti.cuptiSubscribe, callback, 0)
    assert cupti.cuptiEnableAllDomains(1, subscriber) == 0
    return subscriber


def there_is_one_subscriber():
    subscriber = _subscribe(_note)
    assert cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), _note, 0) == 39 and standin.cupti_subscribed()
    runtime.cudaDeviceSynchronize()
    assert cupti.cuptiUnsubscribe(subscriber) == 0 and not standin.cupti_subscribed()
    runtime.cudaDeviceSynchronize()
    assert standin.cupti_callbacks() == 2
    _subscribe(_note)


def launches_are_seen_in_the_driver_and_not_logged_there():
    os.environ["STANDIN_NCCL_LAUNCH_ERROR"] = "209"
    blas = Library("libcublas.so.13")
    handle, comm, address = made(blas.cublasCreate_v2), made(nccl.ncclCommInitAll, 1, 0), upload(1)
    _subscribe(_note)
    standin.record_calls()
    Kernel("mine").launch()
    blas.cublasSdot_v2(handle, 1, address, 1, address, 1, address)
    nccl.ncclBcast(address, 1, 0, 0, comm, 0)
    load = ["module", (b"cuLibraryGetKernel", None, 0)]
    assert seen == [
        *load,
        (b"cuLaunchKernel", b"mine", 0),
        (b"cudaLaunchKernel", b"mine", 0),
        *load,
        (b"cuLaunchKernel", b"standin_sdot", 0),
        (b"cuLibraryGetKernel", None, 209),
    ]
    assert [call.name for call in standin.calls()] == ["cudaLaunchKernel", "ncclBcast"]


def a_callback_may_only_synchronize():
    for call, status in [(runtime.cudaDeviceSynchronize, 0), (runtime.cudaGetLastError, -signal.SIGABRT)]:
        if os.fork() == 0:
            callback = Callback(lambda *_, call=call: call())
            _subscribe(callback)
            os._exit(runtime.cudaSetDevice(0))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == status


run_named(globals())
