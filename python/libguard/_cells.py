"""Tells the library each cell's name and text. Python knows a cell only by a made-up file name."""

import ast
import contextlib
import linecache
import os
import re
from pathlib import PurePath
from typing import Any

from libguard._library import encoded, library

# The file names that %time and %%time give to all the code that they run.
_TIMED_FILES = ("<timed exec>", "<timed eval>")


def _files_in_memory() -> dict[str, str]:
    """The text of each file that linecache has been given, and did not read from a disk."""
    entries: list[tuple[str, Any]] = list(linecache.cache.items())
    undated = {file: entry for file, entry in entries if len(entry) == 4 and entry[1] is None}
    # IPython 7 dates its entries, and keeps a list of them.
    return {file: "".join(entry[2]) for file, entry in (undated | getattr(linecache, "_ipython_cache", {})).items()}


def _as_cached(text: str) -> str:
    """IPython splits a cached cell wherever Unicode breaks a line, as the compiler does not."""
    return "\n".join(text.rstrip().splitlines())


class Cells:
    """No two texts may get one label, since the library finds a text by its label."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._inputs_read = 0
        self._inputs: dict[str, tuple[str, str]] = {}
        self._label_of_file: dict[str, str] = {}
        self._timed_code_lives_on = False
        self._timed: tuple[str, str] | None = None
        self._update()

    def visit(self, tree: ast.AST) -> ast.AST:
        """IPython calls this once a cell has its file name, and before it runs. The code stays as it is."""
        self._update()
        return tree

    def _update(self) -> None:
        history = self._shell.history_manager
        inputs = list(zip(history.input_hist_raw, history.input_hist_parsed, strict=False))
        for number in range(self._inputs_read, len(inputs)):
            self._read_input(number, *inputs[number])
        self._inputs_read = len(inputs)

        compiled = getattr(self._shell.compile, "_filename_map", {})
        for file, text in _files_in_memory().items():
            if known := self._inputs.get(text.rstrip()):
                self._name(file, *known)
            elif file in compiled:
                self._name(file, f"<cell {PurePath(file).stem}>", text)
        for file in _TIMED_FILES:
            self._name(file, *self._timed or (file, ""))

    def _read_input(self, number: int, raw: str, python: str) -> None:
        if python.strip():
            self._inputs[_as_cached(python)] = f"In[{number}]", python
        self._timed = None
        first_line, _, body = raw.lstrip().partition("\n")
        if first_line.split()[:1] in (["%%time"], ["%%capture"]):
            # A body that IPython cannot read has never run.
            with contextlib.suppress(Exception):
                self._read_body(number, first_line, body)
        # Its frames could not be told from those of a later timed cell.
        if "%time" in raw and re.search(r"\b(def|lambda)\b", raw):
            self._timed_code_lives_on = True

    def _read_body(self, number: int, magic: str, body: str) -> None:
        """Its lines are counted from below the magic, as in the traceback."""
        label, text = f"In[{number}] (body)", self._shell.input_transformer_manager.transform_cell(body)
        if magic.startswith("%%capture"):
            self._inputs[_as_cached(text)] = label, text
        elif not self._timed_code_lives_on and "%time" not in body:
            self._timed = label, text

    def _name(self, file: str, label: str, text: str) -> None:
        if self._label_of_file.get(file) != label:
            self._label_of_file[file] = label
            library().guard_add_cell(os.fsencode(file), encoded(label), encoded(text))
