"""The names of splits: finding them in paths, and telling what each is for."""

import re
from collections.abc import Collection, Iterable

from detcli.errors import UsageError, suggestion

UNSPLIT = "all"

SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<trainval>trainval)|(?P<train>train(?:ing)?)"
    r"|(?P<val>val(?:id(?:ation|ate)?)?)|(?P<test>test(?:ing)?))\d*(?![a-z])"
)


def split_in(path_parts: Iterable[str]) -> str | None:
    """The split that a path hints at, as in `valid/`. `discovery/layout.py` says if it is one."""
    matches = list(filter(None, (SPLIT_WORD.search(part.lower()) for part in path_parts)))
    # A folder called just `train` outranks one called `my_test_project`.
    whole = [match for match in matches if match[0] == match.string]
    return (whole or matches)[-1][0] if matches else None


def role_of(split: str | None) -> str | None:
    """`train`, `val`, `trainval` or `test`, for any spelling of them."""
    match = SPLIT_WORD.fullmatch((split or "").lower())
    return match.lastgroup if match else None


def distinct(splits: Collection[str]) -> list[str]:
    """Without VOC's `trainval`, where that only repeats two other splits."""
    repeats = {"train", "val"} <= set(map(role_of, splits))
    return [split for split in splits if not (repeats and role_of(split) == "trainval")]


def with_role(role: str, splits: Collection[str], option: str) -> str | None:
    found = [split for split in splits if role_of(split) == role]
    if len(found) > 1:
        raise UsageError(f"The dataset has the splits {', '.join(found)}. Pick one with {option}.")
    return found[0] if found else None


def named(name: str, splits: Collection[str], option: str) -> str:
    """The split called `name`, or by another spelling of it."""
    by_lower_name = {split.lower(): split for split in splits}
    found = name if name in splits else by_lower_name.get(name.lower())
    if found is None and name.isalpha() and (role := role_of(name)):
        found = with_role(role, splits, option)
    if found is None:
        raise UsageError(f"{option}: the dataset has no split {name!r}; {suggestion(name, splits)}")
    return found
