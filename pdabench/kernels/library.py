"""Compiles the kernels for this processor on first use, and calls them."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pdabench.errors import InputError, warn
from pdabench.util.storage import cache_folder, replacing

_SOURCES = (
    *("lanes.h", "heads.c", "program.h", "layers.c", "attention.c", "lstm.c", "gru.c"),
    *("stack_rnn.c", "scalar_memory.c", "matrix_memory.c", "superposition.c", "scan.c"),
    *("lookup.c", "program.c"),
)
_FLAGS = (
    "-O3",
    "-march=native",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fopenmp",
    "-shared",
    "-fPIC",
)
_UNKNOWN_TOKEN = 2

# A mode, like `torch.no_grad`: it must reach every nested module through an unchanged `forward`.
_is_plain = ContextVar("plain_torch", default=False)


def usable(tensor: Tensor) -> bool:
    """Return whether a kernel may run on this tensor: CPU, float32, no autocast or compile."""
    return (
        not torch.compiler.is_compiling()
        and tensor.is_cpu
        and tensor.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not _is_plain.get()
        and available()
    )


@contextmanager
def plain_torch() -> Iterator[None]:
    """Within this context, no module uses its kernel."""
    token = _is_plain.set(True)
    try:
        yield
    finally:
        _is_plain.reset(token)


def available() -> bool:
    """Return whether the kernels are switched on and could be built."""
    return os.environ.get("PDABENCH_KERNELS") != "0" and _library() is not None


def lanes() -> int:
    """Return the SIMD width: how many strings or tokens the kernels process together."""
    library = _library()
    assert library is not None
    return int(library.lanes())


def call(
    name: str, *arguments: "int | float | Tensor | ctypes.Structure | ctypes.Array[Any] | None"
) -> None:
    """Call a C function with torch's number of threads. Tensors must be contiguous."""
    values: list[object] = [ctypes.c_int64(torch.get_num_threads())]
    for argument in arguments:
        if argument is None:
            values.append(None)
        elif isinstance(argument, int):
            values.append(ctypes.c_int64(argument))
        elif isinstance(argument, float):
            values.append(ctypes.c_float(argument))
        elif isinstance(argument, Tensor):
            assert argument.is_contiguous()
            values.append(ctypes.c_void_p(argument.data_ptr()))
        else:
            values.append(ctypes.byref(argument))
    if (failure := getattr(_library(), name)(*values)) == _UNKNOWN_TOKEN:
        raise IndexError("a token is outside the model's vocabulary")
    if failure:
        raise MemoryError(f"no memory for the scratch space of {name}")


@cache
def _library() -> ctypes.CDLL | None:
    """Load the kernels. If they cannot be built, warn and return None."""
    # Elsewhere a second OpenMP runtime beside torch's can abort the process.
    if platform.system() != "Linux":
        return None
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "kernels.so")
            path.write_bytes(_binary(path))
            return ctypes.CDLL(str(path))
    except (OSError, subprocess.SubprocessError) as error:
        warn(
            f"the CPU kernels could not be built ({error}), so training runs on plain torch, "
            "which is slower. Install gcc, or set PDABENCH_KERNELS=0 to hide this warning."
        )
        return None


def _binary(output: Path) -> bytes:
    """Return the compiled library, from the cache or else by compiling to `output`.

    The cache keeps a checksum in front of it, since loading half a library crashes.
    """
    source = b"\n".join(Path(__file__).with_name(name).read_bytes() for name in _SOURCES)
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS]
    # Nodes that share a home folder may have different processors.
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    key = hashlib.sha256(source + repr((command, processor, platform.libc_ver())).encode())
    cached = cache_folder() / "kernels" / key.hexdigest()[:24]
    stored = cached.read_bytes() if os.access(cached, os.R_OK) else b""
    if stored[:32] == hashlib.sha256(stored[32:]).digest():
        return stored[32:]
    command += ["-x", "c", "-", "-o", str(output), "-lm"]
    subprocess.run(command, input=source, capture_output=True, check=True, timeout=300)
    binary = output.read_bytes()
    try:
        with replacing(cached) as file:
            file.write(hashlib.sha256(binary).digest() + binary)
    except InputError:
        pass  # Without a cache, each process compiles for itself.
    return binary
