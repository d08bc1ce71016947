"""A loader worker: a program of its own, which prepares batches for the trainer.

It is started afresh, and never forked: a fork copies the locks that OpenCV's and PyTorch's threads
hold at that moment, and then waits for them for ever. Unlike multiprocessing's `spawn`, it does
not run the user's own script again, and it imports no PyTorch.
"""

import itertools
import mmap
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import cv2
from PIL import Image

from detcli.errors import DetcliError
from detcli.io.atomic import writing

_ALIGNMENT = 64  # Each array starts on a cache line.
_LENGTH_BYTES = 8


def share(job: Callable[[int], Any]) -> IO[bytes]:
    """A nameless file that holds `job`. Workers map its arrays, so they share one copy of those.

    The arrays come first, then a pickle of the rest, and last the length of that pickle.
    """
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(job, protocol=5, buffer_callback=buffers.append)
    with writing(Path(tempfile.gettempdir())):
        file = _nameless_file()
        spans = []
        for buffer in buffers:
            start = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
            spans.append((start, start + file.write(buffer.raw())))
        length = file.write(pickle.dumps((pickled, spans)))
        file.write(length.to_bytes(_LENGTH_BYTES))
        file.flush()
    return file


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # This needs no room on a disk, nor in a small /dev/shm.
        return os.fdopen(os.memfd_create("detcli"), "w+b")
    return tempfile.TemporaryFile()


def _shared_job(descriptor: int) -> Callable[[int], Any]:
    content = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    length = int.from_bytes(content[-_LENGTH_BYTES:])
    pickled, spans = pickle.loads(content[-_LENGTH_BYTES - length : -_LENGTH_BYTES])
    return pickle.loads(pickled, buffers=[content[start:end] for start, end in spans])


def main(first_step: int, stride: int) -> None:
    """Run the job on standard input for every `stride`-th step, and pickle the results out.

    A full pipe holds the worker back, and a closed one, however the trainer went, ends it.
    """
    cv2.setNumThreads(0)
    Image.MAX_IMAGE_PIXELS = None  # This process is ours alone, and each image has been checked.
    job, results = _shared_job(sys.stdin.fileno()), os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's print must not join them.
    try:
        with os.fdopen(results, "wb") as pipe:
            for step in itertools.count(first_step, stride):
                try:
                    result = job(step)
                except (DetcliError, MemoryError) as error:
                    result = error
                pickle.dump(result, pipe, protocol=5)
                pipe.flush()
    except BrokenPipeError:
        return


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
