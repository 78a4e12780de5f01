"""Writes a stand-in's version script, and a weak "not supported" body for each export of the real library."""

import re
import subprocess
import sys
from pathlib import Path

NOT_SUPPORTED = {"libcuda": 801, "libcudart": 801, "libcublas": 15, "libcublasLt": 15, "libnccl": 5, "libcupti": 27}
# Missing from CUDA 12, or with another signature there.
CUDA_13_ONLY = re.compile(r"__cudaGetKernel|__cudaLaunchKernel|cudaStreamGetCaptureInfo|cudaGetDeviceProperties")
CUDA_12_ONLY = ["cudaStreamGetCaptureInfo_v2", "cudaStreamGetCaptureInfo_v2_ptsz", "cudaGetDeviceProperties_v2"]
# Later releases of PyTorch import these, and would not load without them.
NEWER_NCCL = [
    *(
        f"nccl{name}Config"
        for name in ("AllGather", "AllReduce", "AlltoAll", "Broadcast", "Gather", "Reduce", "ReduceScatter")
    ),
    *(f"ncclComm{name}" for name in ("GetUniqueId", "Grow", "MemStats", "Resume", "Suspend")),
    *(
        f"ncclGet{name}"
        for name in ("LsaMultimemDevicePointer", "MultimemDeviceLeInfo", "PeerDeviceLeInfo", "PeerDevicePointer")
    ),
    *("ncclPutSignal", "ncclSetEncryption", "ncclSignal", "ncclWaitSignal", "ncclWinGetUserPtr"),
]


def exports_of(soname: str, nvidia: Path, nm: str) -> list[str]:
    if soname == "libcuda.so.1":
        # No wheel holds the driver, but CUPTI lists its entry points.
        header = (nvidia / "cu13/include/cupti_driver_cbid.h").read_text()
        return sorted(set(re.findall(r"CUPTI_DRIVER_TRACE_CBID_(cu[A-Z]\w+)", header)))
    if soname == "libcudart.so.12":
        return [
            name for name in exports_of("libcudart.so.13", nvidia, nm) if not CUDA_13_ONLY.match(name)
        ] + CUDA_12_ONLY
    (library,) = nvidia.glob(f"*/lib/{soname.replace('.so.12', '.so.13')}")
    listing = subprocess.run([nm, "-D", "--defined-only", library], capture_output=True, text=True, check=True).stdout
    names = re.findall(r" [TW] (\w+)", listing)
    return sorted({*names, *NEWER_NCCL}) if soname == "libnccl.so.2" else names


def entry_points(names: list[str], nvidia: Path) -> str:
    """The table behind cuGetProcAddress. A function's n-th typedef gives the release that brought its `_v<n>`."""
    header = (nvidia / "cu13/include/cudaTypedefs.h").read_text()
    releases: dict[str, set[int]] = {}
    for base, release, twin in re.findall(r"\*PFN_(cu\w+?)_v(\d{4,})(_pt)?", header):
        # The per-thread twins of older functions all date from 7.0, which is no new version of them.
        if not (twin and release == "7000"):
            releases.setdefault(base, set()).add(int(release))
    rows = []
    for base, found in sorted(releases.items()):
        for number, since in enumerate(sorted(found), 1):
            name = base if number == 1 else f"{base}_v{number}"
            if name in names:
                twin = next((name + suffix for suffix in ("_ptsz", "_ptds") if name + suffix in names), name)
                rows.append(f'{{"{base}", {since}, {name}, {twin}}},\n')
    table = f"const standin::EntryPoint standin::kEntryPoints[] = {{\n{''.join(rows)}{{}}}};\n"
    return '#include "driver/entry_points.h"\n' + table


def callback_names(nvidia: Path) -> str:
    text = '#include "cupti/callback_names.h"\n'
    for domain in ("Runtime", "Driver"):
        header = (nvidia / f"cu13/include/cupti_{domain.lower()}_cbid.h").read_text()
        rows = "".join(f'{{{id}, "{name}"}},\n' for name, id in re.findall(r"_CBID_(_*cu\w+)\s*=\s*(\d+)", header))
        text += f"const standin::CallbackName standin::k{domain}Callbacks[] = {{\n{rows}{{}}}};\n"
    return text


def main(nvidia: Path, nm: str, output: Path) -> None:
    soname = output.name
    library = soname.split(".")[0]
    names = exports_of(soname, nvidia, nm)
    source = f'extern "C" {{\nstatic int not_supported() noexcept {{ return {NOT_SUPPORTED[library]}; }}\n'
    source += "".join(f'int {name}() noexcept __attribute__((weak, alias("not_supported")));\n' for name in names)
    source += "}\n"
    if library == "libcuda":
        source += entry_points(names, nvidia)
    if library == "libcupti":
        source += callback_names(nvidia)
    node = "" if library in ("libcuda", "libnccl") else soname
    output.parent.mkdir(exist_ok=True)
    Path(f"{output}.cpp").write_text(source)
    Path(f"{output}.map").write_text(f"{node} {{\nglobal: {'; '.join(names)};\nlocal: *;\n}};\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
