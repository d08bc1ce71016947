"""Telling a file of weights from what is often found in its place."""

from pathlib import Path

from detcli.errors import FileError

_WRONG_SIGNATURES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the weights. Run `git lfs pull`.",
    b"<": "is a web page, not weights. Download the file itself, from its direct link.",
}


def is_safetensors(start: bytes) -> bool:
    """Whether a file's first bytes are a safetensors file's: a length of eight bytes, then JSON."""
    return start[5:9] == b"\0\0\0{"


def check_weights_file(path: Path) -> bytes:
    """Refuse an empty file, a web page or a Git LFS pointer. Gives the file's first bytes."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror}). Check the path.") from error
    if not start:
        raise FileError(path, "is empty. Copy or download it again.")
    for signature, cause in _WRONG_SIGNATURES.items():
        if b"\0" not in start and start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(signature):
            raise FileError(path, cause)
    return start
