"""How many threads are worth starting."""

import os


def usable_cores(processes: int = 1) -> int:
    """Count the cores that each of `processes` may use. A cluster may lend a job only a few."""
    lent = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((lent or 1) // processes, 1)
