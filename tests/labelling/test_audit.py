"""`detcli data audit`."""

import json
import shutil
from pathlib import Path


def test_the_command_ranks_planted_errors_first_and_changes_no_label(cli, yolo_run, shapes):
    file = Path(shutil.copytree(shapes / "val", "set")) / "annotations.json"
    document = json.loads(file.read_text())
    by_size = sorted(document["annotations"], key=lambda entry: -entry["area"])
    for entry in by_size[:3]:
        document["annotations"].remove(entry)
    for entry in by_size[3:6]:
        entry["category_id"] = entry["category_id"] % 3 + 1
    text = json.dumps(document)
    file.write_text(text)
    cli("data", "audit", "set", "--model", yolo_run, "--out", "audit")
    lines = [json.loads(line) for line in Path("audit/findings.jsonl").read_text().splitlines()]
    assert list(lines[0]) == ["image", "kind", "box", "label", "suggested", "score"]
    assert [line["score"] for line in lines] == sorted((e["score"] for e in lines), reverse=True)
    names = {image["id"]: f"set/{image['file_name']}" for image in document["images"]}
    planted = {(names[e["image_id"]], "missing") for e in by_size[:3]}
    planted |= {(names[e["image_id"]], "wrong class") for e in by_size[3:6]}
    first = {(Path(line["image"]).as_posix(), line["kind"]) for line in lines[:10]}
    assert len(planted - first) <= 1
    assert Path("audit/findings.html").read_text().count("<img") == len(lines)
    assert file.read_text() == text
