"""Reads the instructions that callgrind counted."""

import re
from collections import Counter
from typing import NamedTuple

COMMAND = [
    "valgrind",
    "--tool=callgrind",
    "--instr-atstart=no",
    "--separate-threads=yes",
    "--fair-sched=yes",
    "--compress-strings=no",
    "--compress-pos=no",
]
# The work in the allocators and in Python's look-ups follows the heap's layout. It differs between two processes that
# run the same step by more than a tool adds.
UNSTEADY = re.compile(
    r"(malloc|free|realloc|calloc|posix_memalign|_int_\w+|_mid_memalign|malloc_consolidate|unlink_chunk|alloc_perturb"
    r"|_PyObject_(Malloc|Free|Realloc)"
    r"|_PyType_Lookup|find_name_in_mro|_PyDict_GetItem_KnownHash|_Py_dict_lookup|unicodekeys_lookup_unicode)\b"
)


class Count(NamedTuple):
    total: float
    steady: float


def read_count(dump: str, steps: int) -> Count:
    own: Counter[str] = Counter()
    function = ""
    lines = iter(dump.splitlines())
    for line in lines:
        if line.startswith("fn="):
            function = line.removeprefix("fn=")
        elif line.startswith("calls="):
            next(lines)  # the callee's instructions, which it lists again
        elif cost := re.fullmatch(r"\d+ (\d+)", line):
            own[function] += int(cost[1])
    total = int(re.findall(r"^totals: (\d+)", dump, re.M)[0])
    if own.total() != total:
        raise SystemExit(f"callgrind counted {total} instructions, but its functions add up to {own.total()}")
    return Count(total / steps, sum(count for name, count in own.items() if not UNSTEADY.match(name)) / steps)
