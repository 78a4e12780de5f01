"""Finding the driver's functions, naming kernels, and which code a GPU can load."""

import ctypes

from machine import (
    PTX,
    Gpu,
    NotTestable,
    driver,
    enter_context,
    expect,
    fact,
    library_path,
    made,
    must,
    needs_hardware,
    nvrtc,
)

NO_KERNEL_IMAGE, INVALID_PTX, PTX_TOO_NEW = 209, 218, 222


def name_by(function, handle):
    name = ctypes.c_char_p()
    return function(ctypes.byref(name), handle), name.value


def library_kernel():
    return made(driver.cuLibraryGetKernel, made(driver.cuLibraryLoadData, PTX, 0, 0, 0, 0, 0, 0), b"spin")


@fact
def kernel_has_name():
    """cuKernelGetName names a CUkernel."""
    enter_context()
    seen = name_by(driver.cuKernelGetName, library_kernel())
    return expect(seen == (0, b"spin"), f"it gave {seen}")


@fact
def function_has_name():
    """cuKernelGetName refuses a CUfunction or names it rightly, without a crash, and cuFuncGetName names it."""
    functions = [Gpu().functions["spin"], made(driver.cuKernelGetFunction, library_kernel())]
    seen = [(name_by(driver.cuKernelGetName, one), name_by(driver.cuFuncGetName, one)) for one in functions]
    named = all((first[0] != 0 or first[1] == b"spin") and second == (0, b"spin") for first, second in seen)
    return expect(named, f"they gave {seen}")


@fact
def lookup_gives_exported_launches():
    """cuGetProcAddress returns the very launch functions that the driver exports."""
    enter_context()
    version, different = made(driver.cuDriverGetVersion), []
    for name in ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel", "cuGraphLaunch"):
        for flags, suffix in ((0, ""), (1, ""), (2, "_ptsz")):
            found = made(driver.cuGetProcAddress_v2, version, flags, 0, before=[name.encode()])
            if found != ctypes.cast(driver.handle[name + suffix], ctypes.c_void_p).value:
                different.append(name + suffix)
    return expect(not different, f"different: {different}")


def capability():
    enter_context()
    return 10 * made(driver.cuDeviceGetAttribute, 75, 0) + made(driver.cuDeviceGetAttribute, 76, 0)


def load(image):
    return driver.cuModuleLoadData(ctypes.byref(ctypes.c_void_p()), image)


def ptx_for(target, version):
    return PTX.replace(b".version 6.4", f".version {version}".encode()).replace(b"sm_75", target.encode())


@fact
def ptx_runs_on_newer_gpus():
    """PTX for an older GPU is compiled for this one, and PTX for a newer GPU or driver is refused."""
    needs_hardware()
    if not 75 < capability() < 120:
        raise NotTestable("it needs a GPU between sm_75 and sm_120")
    seen = [load(PTX), load(ptx_for("sm_120", "8.7")), load(ptx_for("sm_75", "9.9"))]
    refusals = (NO_KERNEL_IMAGE, INVALID_PTX, PTX_TOO_NEW)
    return expect(seen[0] == 0 and seen[1] in refusals and seen[2] in refusals, f"older, newer, too new: {seen}")


@fact
def specific_ptx_does_not_move():
    """PTX for an `a` target is refused by a newer GPU."""
    needs_hardware()
    if capability() <= 90:
        raise NotTestable("it needs a GPU newer than sm_90")
    error = load(ptx_for("sm_90a", "8.0"))
    return expect(error != 0, f"it gave {error}")


def cubin_for(architecture):
    program = made(nvrtc.nvrtcCreateProgram, b"__global__ void empty() {}", b"empty.cu", 0, 0, 0)
    must(nvrtc.nvrtcCompileProgram, program, 1, (ctypes.c_char_p * 1)(f"-arch=sm_{architecture}".encode()))
    image = ctypes.create_string_buffer(made(nvrtc.nvrtcGetCUBINSize, before=[program]))
    must(nvrtc.nvrtcGetCUBIN, program, image)
    return image


@fact
def cubin_needs_its_major():
    """Machine code for this GPU's major version loads, and that for another gives 209."""
    # NVRTC opens this by name, and the wheel's folder is on no search path.
    ctypes.CDLL(library_path("nvrtc-builtins"))
    own = max(capability() // 10 * 10, 75)
    images = [cubin_for(own), cubin_for(90 if own == 80 else 80)]
    needs_hardware()
    seen = [load(image) for image in images]
    return expect(seen == [0, NO_KERNEL_IMAGE], f"its own and another gave {seen}")
