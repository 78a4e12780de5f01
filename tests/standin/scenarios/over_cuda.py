"""Scenarios for cudart and the driver. Each runs in its own process."""

import ctypes
import os
import signal
import threading

import standin
from bindings import (
    DEVICE_TO_HOST,
    NOT_READY,
    ONE,
    Kernel,
    Library,
    download,
    driver,
    eventually,
    in_thread,
    made,
    new_stream,
    pinned,
    run_named,
    runtime,
    stays_busy,
    upload,
    write,
)

GLOBAL, THREAD_LOCAL, RELAXED = 0, 1, 2


def streams_run_late_and_in_order():
    os.environ["STANDIN_LAG_MS"] = "600000"
    first, second, unrelated, value, other = new_stream(), new_stream(), new_stream(), pinned(), pinned()
    event = made(runtime.cudaEventCreate)
    write(other, 1, unrelated)
    standin.kernel_seconds(0.05)
    Kernel("slow").launch(first)
    write(value, 1, first)
    runtime.cudaEventRecord(event, first)
    runtime.cudaStreamWaitEvent(second, event, 0)
    write(value, 2, second)
    assert (value.value, runtime.cudaEventQuery(event), runtime.cudaGetLastError()) == (0, NOT_READY, 0)
    assert runtime.cudaStreamSynchronize(second) == 0
    assert (value.value, runtime.cudaEventQuery(event), other.value) == (2, 0, 0)


def the_legacy_stream_waits_for_blocking_streams_only():
    os.environ["STANDIN_LAG_MS"] = "600000"
    blocking, free, per_thread = pinned(), pinned(), pinned()
    write(blocking, 1, new_stream(blocking=True))
    write(free, 1, new_stream())
    driver.cuStreamWriteValue32_v2_ptsz(0, ctypes.byref(per_thread), 1, 0)
    assert (runtime.cudaStreamSynchronize_ptsz(0), per_thread.value, blocking.value) == (0, 1, 0)
    assert (runtime.cudaStreamSynchronize(0), blocking.value, free.value) == (0, 1, 0)


def memory_is_protected_bounded_and_capped():
    os.environ["STANDIN_MEMORY_MB"] = "1"
    address = upload(7)
    if os.fork() == 0:
        os._exit(ctypes.c_int.from_address(address).value)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGSEGV
    assert runtime.cudaMemcpy((ctypes.c_int * 2)(), address, 8, DEVICE_TO_HOST) == 1
    assert runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), 1 << 20) == 2
    assert in_thread(runtime.cudaGetLastError) == 0
    assert (runtime.cudaPeekAtLastError(), runtime.cudaGetLastError(), runtime.cudaGetLastError()) == (2, 2, 0)


def only_a_copy_into_pageable_memory_blocks():
    os.environ["STANDIN_LAG_MS"] = "0"
    address, registered = upload(7), ctypes.c_int()
    assert driver.cuMemHostRegister_v2(ctypes.byref(registered), 4, 3) == 0
    standin.hold()
    standin.record_calls()
    assert driver.cuMemcpyDtoHAsync_v2(ctypes.byref(registered), address, 4, 0) == 0
    assert stays_busy(0) and registered.value == 0
    reader = threading.Thread(target=download, args=[address], daemon=True)
    reader.start()
    eventually(lambda: standin.calls()[-1].waited)
    standin.release()
    reader.join()
    first, _, last = standin.calls()
    assert (first.name, first.synchronizes, registered.value) == ("cuMemcpyDtoHAsync_v2", False, 7)
    assert (last.thread, last.name, last.synchronizes) == (reader.native_id, "cudaMemcpyAsync", True)
    assert "ffi" in last.caller or "ctypes" in last.caller


def a_fault_is_late_sticky_and_ends_the_queue():
    before, after, kernel = pinned(), pinned(), Kernel("culprit")
    standin.hold()
    standin.fail_next_kernel(700, "culp")
    assert (Kernel("innocent").launch(), write(before, 1, 0), kernel.launch(), write(after, 1, 0)) == (0, 0, 0, 0)
    standin.release()
    assert (runtime.cudaDeviceSynchronize(), before.value, after.value) == (700, 1, 0)
    assert (runtime.cudaGetLastError(), kernel.launch(), driver.cuStreamQuery(0)) == (700, 700, 700)


def a_launch_error_is_not_sticky():
    os.environ["STANDIN_LAUNCH_ERROR"] = "209"
    assert (Kernel("any").launch(), runtime.cudaGetLastError(), runtime.cudaDeviceSynchronize()) == (209, 209, 0)


def the_driver_needs_a_context_and_tells_handles_apart():
    assert driver.cuStreamQuery(0) == 3
    stream, kernel, name = new_stream(), Kernel("named"), ctypes.c_char_p()
    assert in_thread(lambda: (driver.cuStreamQuery(stream), runtime.cudaGetLastError())) == (201, 0)
    handle = made(getattr(runtime, "__cudaGetKernel"), kernel.stub)
    function = made(driver.cuModuleGetFunction, made(driver.cuModuleLoadData, b"image"), b"loaded")
    assert (driver.cuKernelGetName(ctypes.byref(name), handle), name.value) == (0, b"named")
    assert (driver.cuFuncGetName(ctypes.byref(name), function), name.value) == (0, b"loaded")
    assert (
        driver.cuFuncGetName(ctypes.byref(name), handle) == driver.cuKernelGetName(ctypes.byref(name), function) == 400
    )
    assert getattr(runtime, "__cudaLaunchKernel")(handle, ONE, ONE, 0, 0, stream) == 0
    found = made(driver.cuGetProcAddress_v2, 12000, 2, 0, before=[b"cuStreamGetCaptureInfo"])
    assert found == ctypes.cast(standin.library("libcuda.so.1").cuStreamGetCaptureInfo_v2_ptsz, ctypes.c_void_p).value


def each_runtime_has_its_own_kernels_and_last_error():
    older = Library("libcudart.so.12")
    kernel = Kernel("old", older)
    standin.record_calls()
    assert (kernel.launch(), kernel.launch(through=runtime)) == (0, 98)
    assert [call.library for call in standin.calls()] == ["libcudart.so.12", "libcudart.so.13"]
    assert (older.cudaGetLastError(), runtime.cudaGetLastError()) == (0, 98)


def illegal_calls_invalidate_a_capture():
    stream, side, event, graph = (
        new_stream(blocking=True),
        new_stream(),
        made(runtime.cudaEventCreate),
        ctypes.c_void_p(),
    )

    def during(mode, call):
        assert runtime.cudaStreamBeginCapture(stream, mode) == runtime.cudaEventRecord(event, stream) == 0
        return call(), runtime.cudaStreamEndCapture(stream, ctypes.byref(graph))

    def allocate():
        return runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), 4)

    def allocate_relaxed():
        return driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(RELAXED))) or allocate()

    assert during(GLOBAL, lambda: in_thread(allocate)) == (900, 901)
    assert during(GLOBAL, lambda: in_thread(allocate_relaxed)) == (0, 0)
    assert during(THREAD_LOCAL, lambda: in_thread(allocate)) == (0, 0)
    assert during(THREAD_LOCAL, allocate) == (900, 901)
    assert during(RELAXED, lambda: runtime.cudaStreamSynchronize(stream)) == (900, 901)
    assert during(RELAXED, lambda: runtime.cudaEventQuery(event)) == (907, 901)
    assert during(RELAXED, Kernel("on_legacy").launch) == (906, 901)
    assert during(GLOBAL, lambda: runtime.cudaStreamWaitEvent(side, event, 0) or Kernel("unjoined").launch(side)) == (
        0,
        904,
    )


def a_graph_runs_at_each_replay_only():
    stream, value = new_stream(), pinned()
    assert runtime.cudaStreamBeginCapture(stream, GLOBAL) == write(value, 5, stream) == 0
    executable = made(runtime.cudaGraphInstantiate, made(runtime.cudaStreamEndCapture, before=[stream]), 0)
    assert (runtime.cudaStreamSynchronize(stream), value.value) == (0, 0)
    for launch in (runtime.cudaGraphLaunch, driver.cuGraphLaunch):
        value.value = 0
        assert (launch(executable, stream), runtime.cudaStreamSynchronize(stream), value.value) == (0, 0, 5)


run_named(globals())
