"""Tunes the allocator for training."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Keep glibc from handing each large tensor back, which every step would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 28)
