"""Draws docs/accuracy.png from the table of accuracy in docs/performance.md."""

import re
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_ROW = re.compile(
    r"^\| ([^|]+) \| ([^|]+) \| (\d+) \| [\d,]+ \| \**([\d.]+)\** \| [\d.]+ \|$", re.M
)


def main() -> None:
    section = (DOCS / "performance.md").read_text().split("\n## ")[1]
    sets: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for name, trainer, minutes, ap in _ROW.findall(section):
        sets[name][trainer.strip("`")][int(minutes)] = float(ap)
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    for axes, (name, trainers) in zip(figure.subplots(1, len(sets)), sets.items(), strict=True):
        for trainer, scores in trainers.items():
            style = "sC1" if trainer == "peer" else "o-C0"
            axes.plot(list(scores), list(scores.values()), style, label=trainer)
        axes.set(
            title=name, xlabel="minutes of training", ylabel="AP", xscale="log", xlim=(1.5, 26)
        )
        axes.set_xticks([2, 5, 10, 20], ["2", "5", "10", "20"])
        axes.minorticks_off()
        axes.margins(y=0.3)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), frameon=False)
    figure.savefig(DOCS / "accuracy.png", dpi=90)


if __name__ == "__main__":
    main()
