"""Hosts a TCPStore, and keeps its count of keys in the file `keys`: store_host.py PORT [spoil]

With `spoil`, it writes garbage over libguard's keys until it is told to stop.
"""

import os
import random
import sys
import time
from pathlib import Path

import torch.distributed as dist

store = dist.TCPStore("127.0.0.1", int(sys.argv[1]), is_master=True, use_libuv=os.environ.get("USE_LIBUV") != "0")
print("SERVING")
chance = random.Random(0)


def garbage(value):
    at = chance.randrange(len(value) + 1)
    flipped = value[:at] + chance.randbytes(1) + value[at + 1 :]
    return chance.choice([flipped, value[:at], b"", b"-7", b"9" * 18, b"\xff" * 64, chance.randbytes(100_000)])


def spoil():
    for key in store.list_keys():
        if key.startswith("libguard/") and chance.random() < 0.3:
            # get() would wait for a key that has just been deleted.
            store.set(key, garbage(store.compare_set(key, "?", "?")))
            print("SPOILED", key)


while True:
    if "spoil" in sys.argv and not Path("go").exists():
        spoil()
    Path("unfinished").write_text(str(store.num_keys()))
    os.rename("unfinished", "keys")
    time.sleep(0.1)
