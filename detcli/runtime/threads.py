"""How many threads are worth starting."""

import os


def usable_cores(processes: int = 1) -> int:
    """The cores for each of so many processes. A cluster lends a job only some of a machine's."""
    lent = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((lent or 1) // processes, 1)
