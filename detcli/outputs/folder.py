"""The folder that a command writes to, which knows which of its files are detcli's."""

import errno
import io
import itertools
import json
import os
import shutil
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from detcli.datasets.discovery.unfinished import NOTES, UNFINISHED
from detcli.io.atomic import replacing, write_atomically, writing
from detcli.io.paths import RUNS, manifest_name
from detcli.migrations import FORMAT_VERSION
from detcli.outputs.manifest import Kind, manifest_line

# People correct labels and add to spreadsheets. A checksum tells when one has become their work.
_EDITED_BY_HAND = (".json", ".xml", ".txt", ".yaml", ".csv", ".geojson", "_rois.zip")


class OutputFolder:
    """The folder that one command writes to. It lists each file before that file is started.

    Get one from `detcli.outputs.overwrite_guard.claim_folder`. Nothing is written until `create`.
    `earlier` names the files of the output that this one replaces. With no `path`, the folder is a
    new one such as `runs/train-3`.
    """

    def __init__(self, path: Path | None, kind: Kind, earlier: Collection[str] = ()) -> None:
        self._path, self.kind, self.earlier = path, kind, set(earlier)
        self._written: dict[str, int | None] = {}

    @property
    def path(self) -> Path:
        assert self._path is not None, "a numbered folder gets its path from `create`"
        return self._path

    def create(self) -> None:
        """Make the folder and its manifest. The earlier output stays for now."""
        self._path = self._path or _numbered_folder(self.kind)
        if not self._manifest.exists():
            self._rewrite_manifest(dict.fromkeys(self.earlier))

    def remove_earlier(self) -> None:
        """Delete those files of the earlier output that have not been written again."""
        self._remove(self.earlier - self._written.keys())
        self.earlier = set()
        self._rewrite_manifest(self._written)

    def start(self) -> None:
        """Make the folder, empty of any earlier output."""
        self.create()
        self.remove_earlier()

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """`start`, for a dataset. If the block fails its files go, as a part could pass for all."""
        self.create()
        self.mark_dataset(UNFINISHED)
        self.remove_earlier()
        try:
            yield
        except BaseException:
            self._remove(self._written.keys() - {UNFINISHED})
            self._remove([UNFINISHED])
            self._manifest.unlink()
            raise
        self.mark_dataset_finished()

    def mark_dataset(self, note: str, subfolder: str = "") -> None:
        """Leave a note for readers of the dataset in `subfolder`. It outlasts a killed process."""
        self.write(Path(subfolder, note), NOTES[note] + "\n")

    def mark_dataset_finished(self, subfolder: str = "") -> None:
        name = Path(subfolder, UNFINISHED).as_posix()
        self._remove([name])
        del self._written[name]
        self._rewrite_manifest(self._written)

    def file(self, name: str | Path) -> Path:
        """Record a file as ours, and give its path, for a writer that takes a path."""
        path, key = self.path / name, Path(name).as_posix()
        if key not in self._written:
            with writing(path):
                if key not in self.earlier and os.path.lexists(path):
                    raise FileExistsError(errno.EEXIST, "a file that detcli did not write is there")
                self._note(key, None)
                path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def adopt(self, name: str | Path) -> None:
        """Record a file that a library has just made under a name of its own choice."""
        with writing(self._manifest):
            self._note(Path(name).as_posix(), None)

    def write(self, name: str | Path, content: str | bytes) -> None:
        """Such files are new, and many, so they do without an atomic write's wait for the disk."""
        with self._open(name) as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def copy(self, source: BinaryIO, name: str | Path) -> None:
        """As `write`, for content that may be larger than memory."""
        with self._open(name) as file:
            shutil.copyfileobj(source, file)

    def open_text(self, name: str | Path, encoding: str = "utf-8") -> TextIO:
        """A file that grows. Each line goes to the system at once, so that a kill loses little."""
        return _as_text(self._open(name), encoding)

    @contextmanager
    def replacing_text(self, name: str | Path, encoding: str = "utf-8") -> Iterator[TextIO]:
        """Write a file anew, perhaps from itself. A kill leaves the old one or the new, whole."""
        checksums: list[int] = []
        with replacing(self.file(name)) as scratch:
            content = io.BufferedWriter(_CheckedFile(scratch, checksums.append))
            with _as_text(content, encoding) as text:
                yield text
            self._note(Path(name).as_posix(), None)  # Until the next note, either file is ours.
        with writing(self._manifest):
            self._note_checksum(name, checksums[0])

    def _open(self, name: str | Path) -> io.BufferedWriter:
        return io.BufferedWriter(_CheckedFile(self.file(name), partial(self._note_checksum, name)))

    def _note_checksum(self, name: str | Path, checksum: int) -> None:
        if str(name).endswith(_EDITED_BY_HAND):
            self._note(Path(name).as_posix(), checksum)

    @property
    def _manifest(self) -> Path:
        return self.path / manifest_name(self.kind)

    def _note(self, name: str, checksum: int | None) -> None:
        self._written[name] = checksum
        with self._manifest.open("a") as manifest:
            manifest.write(manifest_line(name, checksum))

    def _rewrite_manifest(self, checksums: dict[str, int | None]) -> None:
        lines = itertools.starmap(manifest_line, checksums.items())
        heading = json.dumps({"format_version": FORMAT_VERSION})
        write_atomically(self._manifest, heading + "".join(lines))

    def _remove(self, names: Collection[str]) -> None:
        for name in names:
            with writing(self.path / name), suppress(FileNotFoundError):
                (self.path / name).unlink()
        folders = {folder for name in names for folder in Path(name).parents[:-1]}
        for folder in sorted(folders, reverse=True):  # Inner folders come first.
            if (self.path / folder).is_dir() and not any((self.path / folder).iterdir()):
                (self.path / folder).rmdir()


class _CheckedFile(io.FileIO):
    """A new file whose errors name it, and which hands over its checksum when it is closed."""

    def __init__(self, path: Path, on_close: Callable[[int], None]) -> None:
        self._path, self._on_close, self._checksum = path, on_close, 0
        with writing(path):
            super().__init__(path, "w")

    def write(self, content: Any) -> int:
        with writing(self._path):
            count = super().write(content)
        self._checksum = zlib.crc32(content[:count], self._checksum)
        return count

    def close(self) -> None:
        if not self.closed:
            with writing(self._path):
                super().close()
                self._on_close(self._checksum)


def _as_text(file: BinaryIO, encoding: str) -> TextIO:
    return io.TextIOWrapper(file, encoding, "backslashreplace", newline="", line_buffering=True)


def _numbered_folder(prefix: str) -> Path:
    taken = [path.name.removeprefix(f"{prefix}-") for path in RUNS.glob(f"{prefix}-*")]
    number = max((int(n) for n in taken if n.isdecimal()), default=0)
    with writing(RUNS):
        RUNS.mkdir(exist_ok=True)
        while True:
            number += 1
            folder = RUNS / f"{prefix}-{number}"
            with suppress(FileExistsError):  # Another process was quicker.
                folder.mkdir()
                return folder
