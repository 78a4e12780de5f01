"""Empty libraries in place of NVIDIA's large ones, so that a CUDA wheel of PyTorch loads with 3 GB less installed.

No test on the CPU calls them, and the stand-ins replace those that a test of the GPU does call.
"""

import re
import subprocess
from pathlib import Path

LARGE = (
    "cublas",
    "cudnn",
    "cufft",
    "cufile",
    "curand",
    "cusolver",
    "cusparse",
    "cusparselt",
    "nccl",
    "nvjitlink",
    "nvshmem",
)
LEFT_OUT = [
    "triton",
    "cuda-bindings",
    *(f"nvidia-{name}{cuda}" for name in (*LARGE, "cuda-nvrtc") for cuda in ("", "-cu12", "-cu13")),
]
SONAME = re.compile(rf"lib({'|'.join(LARGE)}|cublaslt|nvrtc)(_host)?\.so", re.I)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def add_hollow_libraries(torch_lib: Path) -> None:
    """Each defines what PyTorch imports from the real one, under the same symbol version. A call fails with 1."""
    needed: set[str] = set()
    imports: set[str] = set()
    for library in [*torch_lib.glob("libtorch*.so"), torch_lib / "libc10_cuda.so"]:
        needed.update(re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "--dynamic", library)))
        imports.update(output("nm", "-Dupj", library).split())
    for soname in needed:
        if not (match := SONAME.match(soname)):
            continue
        # Its symbol version is its soname, its name in capitals, or none.
        own = [name for name in imports if name.endswith((f"@{soname}", f"@{match[1].upper()}"))]
        own = own or [name for name in imports if name.lower().startswith(match[1].lower()) and "@" not in name]
        version = own[0].partition("@")[2] if own else ""
        script = torch_lib / f"{soname}.map"
        script.write_text(f"{version} {{ global: *; }};")
        source = "".join(f"int {name.partition('@')[0]}() {{ return 1; }}\n" for name in own)
        linking = f"-Wl,-soname,{soname},--version-script={script}"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", linking, "-o", str(torch_lib / soname)]
        subprocess.run(command, input=source, text=True, check=True)
