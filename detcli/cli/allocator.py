"""Keeps glibc from handing large tensors back to the system, only to page them in again."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_HUGE = 32 << 20  # The highest threshold that glibc takes.


def keep_freed_memory(*, training: bool = False) -> None:
    """For commands that run a model. It holds for the whole process, so no import does it.

    Training holds many tensors at once, and the holes between them add up, so there the huge ones
    do go back.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if training:
            mallopt(_M_MMAP_THRESHOLD, _HUGE)
        else:
            mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
