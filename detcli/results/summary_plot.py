"""summary.png: the counts and the areas of each group, side by side."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detcli.results.summary import Sample

_MOST_CLASSES, _MOST_GROUPS, _MOST_DOTS, _LONGEST_NAME = 6, 96, 200, 30


def plot_summary(
    by_class: Mapping[str, Mapping[str, Sample]], images: Mapping[str, int], unit: str | None
) -> bytes:
    """A PNG with a row for each of the commonest classes. `images` counts those of each group."""
    totals = {name: sum(len(s.areas) for s in own.values()) for name, own in by_class.items()}
    classes = sorted(totals, key=lambda name: -totals[name])[:_MOST_CLASSES]
    groups = list(images)[:_MOST_GROUPS]
    width = max(9, 0.45 * len(groups))
    figure = Figure(figsize=(width, 0.6 + 3 * len(classes)), layout="constrained")
    for name, (left, right) in zip(
        classes, figure.subplots(len(classes), 2, squeeze=False), strict=True
    ):
        samples = [by_class[name].get(group, Sample()) for group in groups]
        counts = [own.all_counts(images[g]) for g, own in zip(groups, samples, strict=True)]
        _box_plot(left, counts, groups, name, "objects in an image")
        is_real = unit and all(own.has_real_areas for own in samples)
        areas = [np.array(own.real_areas if is_real else own.areas) for own in samples]
        _box_plot(right, areas, groups, name, f"area, {unit}²" if is_real else "area, pixels")
    if len(groups) < len(images) or len(classes) < len(by_class):
        figure.suptitle("The first groups and the commonest classes. summary.csv has all.")
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The table has the name as it is.
        figure.savefig(content, format="png", dpi=110)
    return content.getvalue()


def _box_plot(
    axes: Axes, samples: Sequence[Any], groups: Sequence[str], title: str, quantity: str
) -> None:
    """Each group's median and quartiles, with a dot for each of some of its values."""
    random = np.random.default_rng(0)
    axes.boxplot(samples, showfliers=False, widths=0.6, medianprops={"color": "black"})
    for place, values in enumerate(samples, start=1):
        shown = random.permutation(values)[:_MOST_DOTS]
        places = place + random.uniform(-0.2, 0.2, len(shown))
        axes.scatter(places, shown, s=12, alpha=0.5, color="C0", linewidths=0)
    # Names are users' text, and not to be read as math.
    names = [_printable(group) for group in groups]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if len("".join(names)) > 40 else {}
    axes.set_xticks(range(1, len(groups) + 1), names, parse_math=False, **slant)
    axes.set_title(_printable(title), parse_math=False)
    axes.set_ylabel(quantity)
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", alpha=0.3)


def _printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in name[-_LONGEST_NAME:])
