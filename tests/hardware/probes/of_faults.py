"""What a device-side assert leaves behind."""

import re
import time

from machine import (
    ASSERTED,
    Gpu,
    NotTestable,
    Ring,
    driver,
    enter_context,
    expect,
    fact,
    failing_driver_call,
    in_thread,
    made,
    needs_hardware,
    new_stream,
    runtime,
    stderr_of,
    upload,
)


@fact
def ring_survives_assert():
    """After error 710, pinned host memory is readable and holds the copy and the stamp that came before."""
    gpu, ring, labels = Gpu(), Ring().pin(), upload(3, 1, 4)
    gpu.spin(0.2)
    ring.keep(labels, 3, 7, gpu.stream)
    gpu.fail()
    gpu.await_assert()
    time.sleep(0.3)
    return expect(ring.held(3) == (7, [3, 1, 4]), f"it holds {ring.held(3)}")


@fact
def nothing_runs_after_assert():
    """A copy and a stamp that were queued behind the failing kernel never run."""
    gpu, ring, labels = Gpu(), Ring().pin(), upload(3, 1, 4)
    gpu.spin(1)
    gpu.fail()
    ring.keep(labels, 3, 7, gpu.stream)
    gpu.await_assert()
    time.sleep(0.3)
    return expect(ring.held(3) == (0, [0, 0, 0]), f"it holds {ring.held(3)}")


@fact
def assert_is_sticky():
    """After an assert no wait or query succeeds, on any stream or thread, so none clears a kept argument."""
    gpu, other, event = Gpu(), new_stream(), made(runtime.cudaEventCreate)
    gpu.spin(0.5)
    gpu.fail()
    runtime.cudaEventRecord(event, gpu.stream)
    gpu.await_assert()
    runtime.cudaGetLastError()
    results = [
        runtime.cudaStreamQuery(gpu.stream),
        runtime.cudaStreamSynchronize(other),
        runtime.cudaDeviceSynchronize(),
        in_thread(lambda: runtime.cudaEventQuery(event)),
    ]
    return expect(set(results) == {ASSERTED}, f"they gave {results}")


@fact
def last_error_does_not_poll():
    """cudaGetLastError returns only what an earlier call on its thread returned."""
    gpu = Gpu()
    gpu.fail()
    time.sleep(1)
    before = runtime.cudaGetLastError()
    gpu.await_assert()
    after = runtime.cudaGetLastError()
    return expect((before, after) == (0, ASSERTED), f"{before} before the synchronize, {after} after it")


@fact
def assert_text_is_printed():
    """The assert's text is on stderr by the time that a synchronize has reported it."""
    needs_hardware()
    gpu = Gpu()
    text = stderr_of(lambda: (gpu.fail(), gpu.await_assert()))
    return expect(re.search(r"block: \[0,0,0\], thread: \[0,0,0\] Assertion `probe` failed", text), repr(text[:120]))


@fact
def assert_ends_every_gpu():
    """A fault ends the work on all GPUs of the process."""
    if made(runtime.cudaGetDeviceCount) < 2:
        raise NotTestable("it needs two GPUs")
    other, gpu = Gpu(1), Gpu(0)
    gpu.fail()
    gpu.await_assert()
    runtime.cudaSetDevice(1)
    error = runtime.cudaStreamSynchronize(other.stream)
    return expect(error == ASSERTED, f"the other GPU gave {error}")


@fact
def driver_leaves_last_error():
    """A driver call neither sets nor clears the runtime's last error."""
    enter_context()
    failure = failing_driver_call()
    clean = runtime.cudaPeekAtLastError()
    pending = runtime.cudaSetDevice(9999)
    made(driver.cuCtxGetDevice)
    kept = runtime.cudaGetLastError()
    seen = f"{clean} after the driver gave {failure}; {kept} after the runtime gave {pending}"
    return expect(failure != 0 and clean == 0 and kept == pending != 0, seen)


def assert_text_of(operation):
    needs_hardware()
    import torch

    def run():
        try:
            operation(torch)
            torch.cuda.synchronize()
        except RuntimeError as error:
            errors.append(str(error).splitlines()[0])

    errors = []
    text = stderr_of(run).strip()
    expect(errors and "device-side assert" in errors[0], f"PyTorch raised {errors}")
    return text.partition("\n")[0]


@fact
def multinomial_asserts():
    """multinomial rejects a NaN probability with an assert in _assert_async_cuda_kernel."""
    text = assert_text_of(lambda torch: torch.multinomial(torch.tensor([0.5, float("nan")]).cuda(), 1))
    return expect("_assert_async_cuda_kernel" in text, text[-160:])


@fact
def bernoulli_asserts():
    """bernoulli rejects a probability above 1 with an assert."""
    return assert_text_of(lambda torch: torch.bernoulli(torch.tensor([0.5, 2.0]).cuda()))[-100:]
