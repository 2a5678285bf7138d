"""Let the processes of one machine hold large arrays once, in memory-mapped temporary files.

Whoever needs some arrays first makes them, under an exclusive lock on their file, and every user
then holds a shared lock. A file without a lock is a killed run's: it is removed, and never read.
"""

import contextlib
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from seqdm.errors import log
from seqdm.hashing import digest_value

if sys.platform != "win32":
    import fcntl

FORMAT = 2  # raise it when any shared array changes
FROM_PAIRS = 1 << 20
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class SharedArrays:
    """A key under which arrays are made once for all processes of a machine."""

    key: Any = None  # all that the arrays depend on
    pairs: int = 0  # below FROM_PAIRS, each process makes its own

    def given(self, *more: Any) -> "SharedArrays":
        """Return a copy for arrays that depend on these values too."""
        return replace(self, key=[self.key, *more])

    def array(self, name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        """Return one array, as `arrays` does."""
        return self.arrays(name, lambda: {name: make()})[name]

    def arrays(self, name: str, make: Callable[[], Arrays]) -> Arrays:
        """Return the one-dimensional arrays that `make` gives, here or elsewhere. Read-only."""
        if self.pairs < FROM_PAIRS or sys.platform == "win32":
            return make()
        try:
            file, is_maker = _claim(digest_value([FORMAT, self.key, name]))
        except OSError as error:
            return _unshared(make(), error)
        with contextlib.ExitStack() as unless_mapped:
            unless_mapped.callback(_release, file)
            made = make() if is_maker else None
            try:
                arrays = _map(file, made)
            except (OSError, ValueError) as error:  # or its maker failed, and left it unfinished
                return _unshared(made or make(), error)
            unless_mapped.pop_all()
        return arrays


def _unshared(arrays: Arrays, error: Exception) -> Arrays:
    message = "This process holds its own plan, as it cannot be shared in %s (see TMPDIR): %s"
    log.warning(message, tempfile.gettempdir(), error)
    return arrays


def _claim(name: str) -> tuple[BinaryIO, bool]:
    """Return the open file, and whether this process has created and locked it."""
    folder = Path(tempfile.gettempdir(), f"seqdm-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} is another user's")
    with (folder / ".lock").open("ab") as folder_lock:
        fcntl.flock(folder_lock, fcntl.LOCK_EX)
        for path in folder.glob("*.arrow"):  # remove what killed runs have left
            with contextlib.suppress(FileNotFoundError):
                _release(path.open("r+b"))
        file = (folder / f"{name}.arrow").open("a+b")
        return file, _try_lock(file) and not file.tell()


def _map(file: BinaryIO, made: Arrays | None) -> Arrays:
    """Write the arrays if this process has made them, or else wait for them. Then map them."""
    if made is not None:
        columns = {
            name: pa.LargeListArray.from_arrays([0, len(values)], values)
            for name, values in made.items()
        }
        batch = pa.record_batch(columns)
        options = pa.ipc.IpcWriteOptions(allow_64bit=True)
        with pa.ipc.new_file(file, batch.schema, options=options) as writer:
            writer.write(batch)
        file.flush()
    fcntl.flock(file, fcntl.LOCK_SH)
    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    batch = pa.ipc.open_file(pa.py_buffer(mapped)).get_batch(0)
    weakref.finalize(mapped, _release, file)
    return {name: batch[name].values.to_numpy() for name in batch.column_names}


def _release(file: BinaryIO) -> None:
    """Close the file, and remove it if no other process uses it. Existing maps stay valid."""
    with contextlib.suppress(OSError), file:
        if _try_lock(file):
            Path(file.name).unlink(missing_ok=True)
        fcntl.flock(file, fcntl.LOCK_UN)


def _try_lock(file: BinaryIO) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
