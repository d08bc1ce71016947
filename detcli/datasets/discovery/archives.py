"""A dataset in a .zip file. It is unpacked once, into detcli's cache, and read from there."""

import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath

import filelock

from detcli.datasets.splits.names import split_in
from detcli.errors import FileError
from detcli.io.atomic import writing
from detcli.io.cache import cache_folder, fingerprint
from detcli.io.paths import safe_stem
from detcli.runtime.progress import with_progress

MAX_BYTES, MAX_FILES = 100_000_000_000, 2_000_000
# Photos hardly shrink in a zip. Labels and masks do, so a small archive may have any ratio.
MAX_RATIO, BYTES_AT_ANY_RATIO = 100, 100_000_000

_IS_ENCRYPTED, _IS_UTF8 = 1 << 0, 1 << 11  # among the flags of a member
_BY_HAND = "If you trust it, unpack it yourself and name the folder."
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and os.path.isfile(path)


def extract_if_archive(path: Path) -> Path:
    """Unpack an archive into the cache, and return its folder. Return any other path as it is."""
    if not is_archive(path):
        return path
    with _open(path) as archive:
        members = [member for member in archive.infolist() if member.filename[-1:] not in "/\\"]
        _check_members(members, path)
        # The index has each file's checksum, so the same files find the same folder at any date.
        index = sorted(f"{member.filename}:{member.file_size}:{member.CRC}" for member in members)
        name = f"{safe_stem(path.stem)[:60]}-{fingerprint([], *index)}"
        folder = cache_folder() / "datasets" / name
        with writing(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{folder}.lock"):
                if not folder.exists():
                    _unpack(archive, members, folder)
    # People zip the folder itself as often as its content.
    inside = [each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX"))]
    is_wrapped = len(inside) == 1 and inside[0].is_dir() and not split_in([inside[0].name])
    return inside[0] if is_wrapped else folder


@contextmanager
def _open(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open an archive. A fault that shows inside the block becomes an error that names it."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except NotImplementedError as error:
        raise FileError(path, f"cannot be unpacked ({error}). {_BY_HAND}") from error
    except _DAMAGE as error:
        raise FileError(path, f"is truncated or damaged ({error}). Download it again.") from error


def _unpack(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], folder: Path) -> None:
    """Write the files into `folder`, which gets its name only once it is whole."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (target := Path(scratch, "files")).mkdir()
        for member in with_progress(members, "Unpacking", len(members)):
            file = target.joinpath(*PureWindowsPath(_name(member)).parts)
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                # No more is read than the size that it declares, and a link becomes a plain file.
                with archive.open(member) as packed, file.open("wb") as plain:
                    shutil.copyfileobj(packed, plain)
            except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
                cause = f"cannot be unpacked ({error}). {_BY_HAND}"
                raise FileError(str(archive.filename), cause) from error
        target.rename(folder)


def _name(member: zipfile.ZipInfo) -> str:
    """A name is in code page 437 unless it is marked as UTF-8, but macOS leaves the mark out."""
    if not member.flag_bits & _IS_UTF8:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _check_members(members: list[zipfile.ZipInfo], path: Path) -> None:
    """Refuse an unsafe or huge archive from its index alone, before anything is written."""
    for member in members:
        name = PureWindowsPath(member.filename)  # It knows both kinds of slash, and drives.
        if name.anchor or ".." in name.parts:
            cause = f"holds {member.filename}, which would be written outside its folder."
            raise FileError(path, f"{cause} Zip the dataset's folder again.", "unsafe-archive")
        if member.flag_bits & _IS_ENCRYPTED:
            raise FileError(path, "is protected by a password. Unpack it, and name the folder.")
    size = sum(member.file_size for member in members)
    limit = min(MAX_BYTES, max(BYTES_AT_ANY_RATIO, MAX_RATIO * path.stat().st_size))
    if size > limit or len(members) > MAX_FILES:
        cause = (
            f"would unpack to {len(members):,} files and {size / 1e6:,.0f} MB. The limits are "
            f"{MAX_FILES:,} files, {MAX_BYTES / 1e9:.0f} GB, and {MAX_RATIO} times its own size."
        )
        raise FileError(path, f"{cause} {_BY_HAND}", "huge-archive")
