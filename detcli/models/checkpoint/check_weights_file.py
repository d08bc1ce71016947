"""Telling a file of weights from what is often found in its place."""

from pathlib import Path

from detcli.errors import FileError

_IMPOSTORS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the weights. Run `git lfs pull`.",
    b"<": "is a web page, not weights. Download the file itself, from its direct link.",
}


def is_safetensors(start: bytes) -> bool:
    """Such a file starts with the length of its JSON header, in eight bytes."""
    return start[5:9] == b"\0\0\0{"


def check_weights_file(path: Path) -> bytes:
    """Stop at what a failed download leaves in place of weights. Gives the file's first bytes."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror}). Check the path.") from error
    if not start:
        raise FileError(path, "is empty. Copy or download it again.")
    for signature, cause in _IMPOSTORS.items():
        if b"\0" not in start and start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(signature):
            raise FileError(path, cause)
    return start
