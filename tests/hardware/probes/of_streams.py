"""Streams, the ring of kept indices, and graph capture."""

import ctypes
import mmap
import os
import time

from machine import (
    GLOBAL_MODE,
    LEGACY_STREAM,
    LONG,
    NOT_READY,
    Gpu,
    Ring,
    driver,
    expect,
    fact,
    in_thread,
    made,
    must,
    new_stream,
    relaxed,
    runtime,
    seconds_for,
    upload,
)


@fact
def stream_writes_registered_memory():
    """cuStreamWriteValue32, and cuMemsetD32Async in its place, write to registered host memory."""
    gpu, ring = Gpu(), Ring().pin()
    results = [
        driver.cuStreamWriteValue32_v2(gpu.stream, ring.on_device, 7, 0),
        driver.cuMemsetD32Async(ring.on_device + 4, 8, 1, gpu.stream),
        driver.cuStreamSynchronize(gpu.stream),
    ]
    return expect(results == [0, 0, 0] and ring.words[:2] == [7, 8], f"results {results}, words {ring.words[:2]}")


@fact
def stamp_follows_copy():
    """Once the host sees the stamp, it sees the whole copy."""
    count = 1 << 17
    gpu, ring, sources = Gpu(), Ring().pin(), [upload(*[value] * count) for value in (1, 2)]
    for stamp in range(1, 11):
        ring.keep(sources[stamp % 2], count, stamp, gpu.stream)
        while ring.words[0] != stamp:
            pass
        last = ring.words[16 + count - 1]
        expect({last, *ring.held(count)[1]} == {1 + stamp % 2}, f"copy {stamp} was incomplete")
    return "10 copies of 512 KiB"


class Copy2dEnd(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("x", "y", "memory", "host", "device", "array", "pitch")]


class Copy2d(ctypes.Structure):
    _fields_ = [("source", Copy2dEnd), ("to", Copy2dEnd), ("width", ctypes.c_size_t), ("height", ctypes.c_size_t)]


@fact
def keeping_does_not_wait():
    """Plain and strided copies into the ring, and the stamp, do not make the host wait for a running kernel."""
    gpu, ring, table = Gpu(), Ring().pin(), upload(*range(15))
    source, to = Copy2dEnd(memory=2, device=table + 4, pitch=20), Copy2dEnd(memory=1, host=ring.address + 68, pitch=4)

    def keep():
        must(driver.cuMemcpy2DAsync_v2, ctypes.byref(Copy2d(source, to, 4, 3)), gpu.stream)
        ring.keep(table + 8, 1, 7, gpu.stream)

    gpu.spin(LONG)
    taken = seconds_for(keep)
    expect(gpu.is_busy() and taken < LONG / 2, f"they took {taken:.2f} s")
    must(driver.cuStreamSynchronize, gpu.stream)
    return expect(ring.held(4) == (7, [2, 1, 6, 11]), f"{taken * 1e6:.0f} us; the ring holds {ring.held(4)}")


@fact
def registering_does_not_wait():
    """cuMemHostRegister and cudaMalloc do not wait for a running kernel."""
    gpu = Gpu()
    gpu.spin(2 * LONG)
    taken = [seconds_for(lambda: Ring().pin()), seconds_for(lambda: made(runtime.cudaMalloc, 64 << 20))]
    return expect(gpu.is_busy() and max(taken) < LONG, f"{taken[0] * 1e3:.1f} ms and {taken[1] * 1e3:.1f} ms")


@fact
def freeing_waits():
    """cudaFree waits for the whole device."""
    gpu, address = Gpu(), made(runtime.cudaMalloc, 64 << 20)
    gpu.spin(LONG)
    taken = seconds_for(lambda: must(runtime.cudaFree, address))
    return expect(not gpu.is_busy(), f"it took {taken:.2f} s")


@fact
def legacy_stream_covers_blocking_streams():
    """A query, an event and a synchronize on the legacy stream all cover blocking streams."""
    gpu, blocking, event = Gpu(), new_stream(blocking=True), made(runtime.cudaEventCreate)
    covered = {}
    for name, covers in {
        "query": lambda: runtime.cudaStreamQuery(LEGACY_STREAM) == NOT_READY,
        "event": lambda: must(runtime.cudaEventRecord, event, 0) or runtime.cudaEventQuery(event) == NOT_READY,
        "synchronize": lambda: must(runtime.cudaStreamSynchronize, LEGACY_STREAM) or not gpu.is_busy(blocking),
    }.items():
        gpu.spin(LONG / 2, blocking)
        covered[name] = covers()
        must(runtime.cudaDeviceSynchronize)
    return expect(all(covered.values()), str(covered))


@fact
def legacy_stream_ignores_other_streams():
    """A synchronize on the legacy stream does not wait for a non-blocking stream."""
    gpu = Gpu()
    gpu.spin(LONG)
    taken = seconds_for(lambda: must(runtime.cudaStreamSynchronize, LEGACY_STREAM))
    return expect(gpu.is_busy(), f"it took {taken:.3f} s")


@fact
def new_thread_has_no_context():
    """On a thread that has not used CUDA, the driver's calls on the default stream fail and make no context."""
    Gpu()
    word = ctypes.byref(ctypes.c_int())
    results = in_thread(lambda: [driver.cuStreamQuery(0), driver.cuCtxGetDevice(word)], with_context=False)
    return expect(0 not in results, f"they gave {results}")


@fact
def exit_drops_queued_work():
    """Work that is still queued when a process exits never runs."""
    ring = Ring(mmap.MAP_SHARED)
    if os.fork() == 0:
        gpu = Gpu()
        ring.pin()
        gpu.spin(2 * LONG)
        ring.stamp(7, gpu.stream)
        ring.words[1] = 1
        ctypes.CDLL(None).exit(0)
    os.wait()
    if ring.words[1] != 1:
        raise RuntimeError("the child failed")
    time.sleep(0.2)
    return expect(ring.words[0] == 0, f"the stamp is {ring.words[0]}")


def capture_around(gpu, stream, function):
    """The result of `function`, and that of ending a capture in global mode during which it ran."""
    must(runtime.cudaStreamBeginCapture, stream, GLOBAL_MODE)
    gpu.launch("spin", 0, stream)
    result = function()
    return result, runtime.cudaStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p()))


def capture_info(stream):
    status, number = ctypes.c_int(), ctypes.c_uint64()
    error = driver.cuStreamGetCaptureInfo_v2(stream, ctypes.byref(status), ctypes.byref(number), 0, 0, 0)
    return error, status.value


@fact
def guarding_spares_other_capture():
    """Keeping a copy, and in relaxed mode pinning, copying and waiting, do not spoil another thread's capture."""
    gpu, own, labels = Gpu(), new_stream(), upload(3)

    def guard():
        ring = Ring().pin()
        ring.keep(labels, 1, 7, own)
        pageable = ctypes.c_int()
        with relaxed():
            must(driver.cuMemcpyDtoHAsync_v2, ctypes.byref(pageable), labels, 4, own)
            must(driver.cuStreamSynchronize, own)
        return *ring.held(1), pageable.value

    seen = capture_around(gpu, gpu.stream, lambda: in_thread(guard))
    return expect(seen == ((7, [3], 3), 0), f"it read {seen[0]}, and the capture ended with {seen[1]}")


@fact
def queries_spare_own_capture():
    """cuStreamGetCaptureInfo_v2, cuStreamGetFlags, cuCtxGetDevice and cuFuncGetName are harmless in a capture."""
    gpu = Gpu()

    def ask():
        made(driver.cuCtxGetDevice)
        made(driver.cuFuncGetName, gpu.functions["spin"])
        flags = made(driver.cuStreamGetFlags, before=[gpu.stream])
        return capture_info(gpu.stream), capture_info(LEGACY_STREAM), flags

    seen = capture_around(gpu, gpu.stream, ask)
    return expect(seen == (((0, 1), (0, 0), 1), 0), f"they gave {seen[0]}, and the capture ended with {seen[1]}")


@fact
def legacy_query_spares_capture():
    """While a blocking stream captures, asking whether the legacy stream does gives 906 and spoils nothing."""
    seen = capture_around(Gpu(), new_stream(blocking=True), lambda: capture_info(LEGACY_STREAM)[0])
    return expect(seen == (906, 0), f"it gave {seen[0]}, and the capture ended with {seen[1]}")


@fact
def unsafe_calls_spoil_capture():
    """Another thread's queries, waits, frees and blocking copies spoil a capture in global mode."""
    gpu, other, event, address = Gpu(), new_stream(), made(runtime.cudaEventCreate), upload(1)
    must(runtime.cudaEventRecord, event, other)
    calls = {
        "event query": lambda: runtime.cudaEventQuery(event),
        "stream query": lambda: runtime.cudaStreamQuery(other),
        "wait": lambda: runtime.cudaStreamSynchronize(other),
        "blocking copy": lambda: runtime.cudaMemcpy(ctypes.byref(ctypes.c_int()), address, 4, 2),
        "free": lambda: runtime.cudaFree(address),
    }
    ends = {name: capture_around(gpu, new_stream(), lambda c=call: in_thread(c))[1] for name, call in calls.items()}
    return expect(all(ends.values()), f"the captures ended with {ends}")


@fact
def captured_stamp_is_constant():
    """A captured stamp is written at each replay, and always with the same value."""
    gpu, ring = Gpu(), Ring().pin()
    must(runtime.cudaStreamBeginCapture, gpu.stream, GLOBAL_MODE)
    ring.stamp(7, gpu.stream)
    graph = made(runtime.cudaGraphInstantiate, made(runtime.cudaStreamEndCapture, before=[gpu.stream]), 0)
    stamps = [ring.words[0]]
    for _ in range(2):
        ring.words[0] = 0
        must(runtime.cudaGraphLaunch, graph, gpu.stream)
        must(runtime.cudaStreamSynchronize, gpu.stream)
        stamps.append(ring.words[0])
    return expect(stamps == [0, 7, 7], f"stamps {stamps}")
