"""Times each op, a training step and batched prediction against torchvision, on a GPU, in turns.

Prints Markdown tables. `--rehearse` runs the same code on tiny inputs and on any device, which
shows that it works and measures nothing.
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import bench_ops
import torch
from bench_ops import GPU_AIM
from timing import in_turns

from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.pipeline import ImageResult
from detcli.media.images import read_image

sys.path.append(str(Path(__file__).resolve().parent / "commands"))
import inputs
import predict_torchvision
import step

Work = Callable[[], object]
ROWS_OF_FIVE_BOXES = ", 5 "  # The names of the quickest rows hold this.


def training(setup: step.Setup) -> tuple[Work, Work]:
    """One step in each library, with the data loaded. Both must see as many regions."""
    steps, regions = [], list[int]()
    for library in (step.in_torchvision, step.in_detcli):
        train, (box_head, _) = library(setup)
        with box_head.register_forward_pre_hook(lambda _, rois: regions.append(len(rois[0]))):
            train()
        steps.append(train)
    assert abs(regions[0] - regions[1]) <= 0.05 * regions[0], regions
    return steps[0], steps[1]


def prediction(setup: step.Setup, batches: int) -> tuple[Work, Work]:
    """From decoded photos to boxes and RLE. Both use half precision on a GPU."""
    device, files = setup.device, sorted(Path("photos").iterdir())
    photos = [read_image(files[i % len(files)]) for i in range(batches * setup.batch_size)]
    peer_model = predict_torchvision.load_model(setup.size, setup.regions).eval().to(device)
    settings = {"predict.score": 0.05, "predict.batch_size": setup.batch_size} | setup.settings
    # The peer keeps 100 detections, and removes no duplicates or specks.
    settings |= {"predict.max_detections": 100, "predict.allow_stacked": True}
    settings |= {"predict.speck_share": 0}
    pipelines = {
        half: load_pipeline(
            Path("model.safetensors"),
            str(device),
            settings | {"predict.precision": "float16" if half else "float32"},
        )
        for half in {False, device.type == "cuda"}
    }

    @torch.inference_mode()
    def peer(half: bool) -> list[float]:
        best_scores = []
        for first in range(0, len(photos), setup.batch_size):
            batch = [torch.tensor(p).to(device) for p in photos[first : first + setup.batch_size]]
            with torch.autocast(device.type, enabled=half):
                outputs = peer_model([photo.permute(2, 0, 1) / 255 for photo in batch])
            best_scores += [predict_torchvision.detections_of(each)[0]["score"] for each in outputs]
        return best_scores

    def ours(half: bool) -> list[float]:
        best_scores = []
        for _, result in pipelines[half].detect_many(photos, lambda photo: photo):
            assert isinstance(result, ImageResult) and result.found.scores is not None
            best_scores.append(float(result.found.scores[0]))
        return best_scores

    # Random weights give close scores, which half precision would put in another order.
    torch.testing.assert_close(ours(half=False), peer(half=False), atol=0.03, rtol=0)
    return partial(peer, device.type == "cuda"), partial(ours, device.type == "cuda")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearse, device = parser.parse_args().rehearse, bench_ops.DEVICE
    if device.type != "cuda" and not rehearse:
        sys.exit("PyTorch sees no CUDA GPU. See `detcli doctor`; `make bench` is for a CPU.")
    bench_ops.print_table(ROWS_OF_FIVE_BOXES if rehearse else "")

    setup = step.Setup(device, 2, (96, 64), regions=8) if rehearse else step.Setup(device, 8)
    batches, rounds = (1, 1) if rehearse else (8, 7)
    print("\n| Mask R-CNN ResNet-50 | torchvision, s | detcli, s | Speed-up | Aim |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        inputs.maskrcnn(short_side=setup.size[1])
        rows = {
            f"A training step on {setup.batch_size} photos": lambda: training(setup),
            f"Predicting on {batches * setup.batch_size} photos": lambda: prediction(
                setup, batches
            ),
        }
        for name, prepare in rows.items():
            with contextlib.redirect_stdout(sys.stderr):
                peer, ours = in_turns(prepare(), rounds)
            goal = f"{GPU_AIM}x" + ("" if peer / ours >= GPU_AIM else ", missed")
            print(f"| {name} | {peer:.3f} | {ours:.3f} | {peer / ours:.2f}x | {goal} |", flush=True)


if __name__ == "__main__":
    main()
