"""The URLs of streams. Only a scheme, a host and a port are shown: the rest may be secret."""

import re
from collections.abc import Iterable
from ipaddress import ip_address
from pathlib import PurePath
from urllib.parse import SplitResult, urlsplit

from detcli.errors import UsageError

HOW_TO_ESCAPE = "In a URL, write a password's / ? # and @ as %2F %3F %23 and %40."
_HIDDEN = "..."
_START = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+)://(?P<login>[^/?#]*@)?", re.IGNORECASE)
# A scheme anywhere, a login with no scheme, or a query. One letter and a colon is a Windows drive.
_PIECE_OF_URL = re.compile(r"[a-z0-9]{2}:[/\\]|^[^/\\]{2,}:.*@|\?\w+=", re.IGNORECASE)


def is_url(text: str) -> bool:
    return bool(_START.match(text))


def resembles_url(text: str) -> bool:
    """Whether this is a URL, even a mistyped one, which may hold a password all the same."""
    return bool(_PIECE_OF_URL.search(text))


def url_path(url: str) -> str:
    """The path of a URL, which must not be shown. A malformed URL has none."""
    parts = _split(url)
    return parts.path if parts else ""


def redact_url(url: str) -> str:
    """Give a URL's scheme, host and port, or less if these may be pieces of a password."""
    start, parts = _START.match(url), _split(url)
    if not start:
        return _HIDDEN
    if not parts or _may_be_login(parts, has_login=bool(start["login"])):
        return f"{start['scheme']}://{_HIDDEN}"
    return f"{start['scheme']}://{parts.netloc}"


def check_url(url: str) -> None:
    """Refuse a malformed URL, and one whose host may be a piece of its password."""
    start, parts = _START.match(url), _split(url)
    if not start:
        raise UsageError(
            "A source is no file, and no whole URL. It is not shown, since it may hold a password. "
            "Write a URL as in rtsp://user:password@host/path."
        )
    if not parts or (start["login"] and _may_be_login(parts, has_login=True)):
        remedy = f"{HOW_TO_ESCAPE} An @ after the host is %40 too."
        raise UsageError(f"{redact_url(url)} has no clear host and port. {remedy}")


def redact_arguments(message: str, arguments: Iterable[str]) -> str:
    """Redact the URLs of a command line in a message, which may repeat them as paths or quoted."""
    for argument in sorted(arguments, key=len, reverse=True):
        if start := _START.search(argument):
            url = argument[start.start() :]
            for spelling in (url, str(PurePath(url)), repr(url)[1:-1]):
                message = message.replace(spelling, redact_url(url))
    return message


def _split(url: str) -> SplitResult | None:
    """Parse a URL, less its login. Gives None unless its host and port are well formed."""
    start = _START.match(url)
    if not start:
        return None
    try:
        # FFmpeg takes brackets and any letter in a password, which `urlsplit` would refuse.
        parts = urlsplit(f"{start['scheme']}://{url[start.end() :]}")
        host, _ = parts.hostname or "", parts.port
    except ValueError:
        return None
    is_well_formed = re.fullmatch(r"[\w.-]*|[\w.:]+(%\w+)?", host)  # a name, or IPv6
    return parts if is_well_formed else None


def _may_be_login(parts: SplitResult, has_login: bool) -> bool:
    """Whether the host and port may be the start of a login, as in rtsp://ann:12/34@camera.

    People seldom escape a password, and a parser ends the host at its first / ? or #. The sign
    of that is a later @, though a query may have one of its own, as in ?user=ann@example.com.
    """
    if "@" not in parts.path + parts.query + parts.fragment or _is_address(parts.hostname or ""):
        return False
    return has_login or ":" in parts.netloc or "@" in parts.path + parts.fragment


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return host == "localhost"
    return True
