"""Datasets in .zip files."""

import io
import json
import os
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detcli.datasets.discovery import archives
from detcli.errors import UsageError
from detcli.io.cache import cache_folder
from tests.datasets.files import OBJECTS, Read, coco, lay_out, write


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = lay_out(tmp_path_factory.mktemp("set"), {"a.jpg": None, "l.json": coco()})
    return {
        f"{split}/{f.name}": f.read_bytes() for split in ("train", "valid") for f in root.iterdir()
    }


@pytest.mark.parametrize("prefix", ["", "my test set/", "export\\"])
def test_an_archive_reads_like_its_folder(tmp_path, files, prefix):
    members = {prefix + name: data for name, data in files.items()} | {"__MACOSX/._a.jpg": b"x"}
    found = Read(write(tmp_path / "export.zip", zipped(members)))
    assert {name: found.objects(name) for name in found.splits} == {
        "train": OBJECTS,
        "valid": OBJECTS,
    }
    assert [file.name for file in tmp_path.iterdir()] == ["export.zip"]


@pytest.mark.parametrize("encoding", ["cp437", "utf-8"])
def test_a_name_whose_encoding_is_not_marked_is_read(tmp_path, files, encoding):
    name = "café.jpg".encode(encoding)
    stand_in = "x" * len(name)  # zipfile would mark any name that is not ASCII.
    members = {stand_in: files["train/a.jpg"], "l.json": json.dumps(coco("café.jpg"))}
    found = Read(write(tmp_path / "a.zip", zipped(members).replace(stand_in.encode(), name)))
    assert (found.only.path(0).name, found.objects()) == ("café.jpg", OBJECTS)


def test_the_cache_has_one_copy_of_the_same_files_at_any_date(tmp_path, files):
    def unpacked(content, year):
        dated = {zipfile.ZipInfo(name, (year, 1, 1, 0, 0, 0)): content[name] for name in content}
        os.utime(write(tmp_path / "a.zip", zipped(dated)), (year, year))
        return archives.extract_if_archive(tmp_path / "a.zip")

    assert unpacked(files, 2020) == unpacked(files, 2021)
    edited = files["train/l.json"].replace(b"cat", b"rat")
    assert (
        unpacked(files | {"train/l.json": edited}, 2021) / "train/l.json"
    ).read_bytes() == edited


def test_a_run_on_an_archive_resumes_after_the_cache_is_emptied(cli, files, tmp_path, monkeypatch):
    write("set.zip", zipped(files))
    cli("train", "--config", "smoke-yolov2", "--data", "set.zip", "--set", "train.steps=1")
    monkeypatch.setenv("DETCLI_CACHE", str(tmp_path / "cache"))
    assert "Resuming" in cli("train", "--resume", "runs/train-1", "--set", "train.steps=2").err


@pytest.mark.parametrize("name", ["../stray.txt", "a/../../stray.txt", "..\\stray.txt", "C:/stray"])
def test_a_path_that_leaves_the_archive_is_refused(tmp_path, files, name):
    with pytest.raises(UsageError, match="outside its folder"):
        Read(write(tmp_path / "a.zip", zipped({**files, name: b""})))
    assert not list(cache_folder().rglob("stray*"))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_FILES", "BYTES_AT_ANY_RATIO"])
def test_an_archive_past_a_limit_is_refused(tmp_path, files, monkeypatch, limit):
    monkeypatch.setattr(archives, limit, 3)
    with pytest.raises(UsageError, match="would unpack to 5 files and 5 MB"):
        Read(write(tmp_path / "a.zip", zipped({**files, "zeros": bytes(5_000_000)})))


@given(st.lists(st.tuples(st.integers(-300, 100), st.integers(0, 255)), max_size=4), st.booleans())
def test_a_damaged_archive_is_read_or_refused(files, edits, is_cut):
    content = bytearray(zipped(files))
    for place, value in edits:
        content[place] = value
    with tempfile.TemporaryDirectory() as root:
        try:
            found = Read(
                write(Path(root, "damaged.zip"), bytes(content[: -40 if is_cut else None]))
            )
        except UsageError as error:
            assert "damaged" in str(error)
        else:
            assert found.errors or OBJECTS in map(found.objects, found.splits)
