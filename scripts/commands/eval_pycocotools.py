"""The peer of `detcli eval --predictions`. Prints the twelve figures of boxes and of masks."""

import contextlib
import json
import sys
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def main() -> None:
    figures = {}
    with contextlib.redirect_stdout(sys.stderr):
        truth, results = COCO("truth.json"), json.loads(Path("results.json").read_text())
        for kind, unused in (("bbox", "segmentation"), ("segm", "bbox")):
            # With a box beside it, a mask would be sized by the box's area.
            own = [{k: v for k, v in result.items() if k != unused} for result in results]
            scorer = COCOeval(truth, truth.loadRes(own), kind)
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
            figures[kind] = scorer.stats.tolist()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
