"""Which column or attribute holds the class, in the formats whose users name those themselves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from detcli.datasets.checks.problems import Problems
from detcli.errors import join_names, suggestion

_CLASS_WORDS = ("class", "label", "category", "name", "type", "object", "species")
# Of more objects than this, some share a class. Values that hardly repeat are ids or notes.
_MANY_OBJECTS, _MOST_DISTINCT = 30, 0.8

Fields = Mapping[str, Sequence[str]]  # each field's value for every object, which may be empty


def named_field(fields: Fields, setting: str | None, file: Path, problems: Problems) -> str | None:
    """Find the field that `data.class_field` names, if it names one."""
    if setting is None or setting == "auto" or not fields:
        return None
    if found := [key for key in fields if key.strip().lower() == setting.strip().lower()]:
        return found[0]
    message = f"has no {setting!r} for data.class_field; {suggestion(setting, fields)}"
    problems.warn("unknown-class-field", file, message)
    return None


def guess_field(fields: Fields) -> str | None:
    """Pick the field that most objects have, and whose name and values are most like a class's."""
    used = {key: list(filter(None, values)) for key, values in fields.items() if any(values)}

    def rank(key: str) -> tuple[bool, bool, int, bool]:
        values = used[key]
        is_rare = 2 * len(values) < max(map(len, used.values()))
        places = (place for place, word in enumerate(_CLASS_WORDS) if word in key.lower())
        is_constant = len(set(values)) == 1
        return is_rare, are_ids(values), next(places, len(_CLASS_WORDS)), is_constant

    return min(used, key=rank, default=None)


def are_ids(values: Sequence[str]) -> bool:
    filled = list(filter(None, values))
    return len(filled) > _MANY_OBJECTS and len(set(filled)) > _MOST_DISTINCT * len(filled)


def report_guess(key: str, fields: Fields, file: Path, problems: Problems) -> None:
    classes = join_names(dict.fromkeys(filter(None, fields[key])), 3)
    others = [other for other, values in fields.items() if other != key and any(values)]
    remedy = "For one class, pass --set data.class_field=null."
    if others:
        remedy = f"To take them from {join_names(others)}, pass --set data.class_field=NAME."
    message = f"its classes ({classes}) are taken from {key!r}. {remedy}"
    problems.warn("several-attributes" if others else "class-field", file, message)
