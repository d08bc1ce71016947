"""No secret of a URL is shown. Nothing here connects to anything."""

from itertools import product
from pathlib import Path

import av
import pytest

from detcli.errors import UsageError
from detcli.inference.sources.find import find_sources, many_sources
from detcli.media.urls import redact_url


@pytest.fixture(autouse=True)
def no_connections(monkeypatch):
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("A source was opened."))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://camera/video.cgi?user=ann@example.com&pass=abc", "http://camera"),
        ("http://192.0.2.7:81/video.cgi?user=ann@example.com&pass=abc", "http://192.0.2.7:81"),
        ("rtmp://live.example.com/app/stream-key", "rtmp://live.example.com"),
        ("rtsp://camera:554/user=me&password=abc&channel=1", "rtsp://camera:554"),
        ("rtsp://ann@example.com:p@s[s℀@camera:554/one", "rtsp://camera:554"),
        ("rtsp://me:abc@[2001:db8::1]:554/one", "rtsp://[2001:db8::1]:554"),
        ("srt://camera:9000?passphrase=abc", "srt://camera:9000"),
        ("udp://@:1234", "udp://:1234"),
        ("rtsp://me:12/34@camera/one", "rtsp://..."),
        ("https://to/ken@camera/one", "https://..."),
    ],
)
def test_a_stream_is_named_by_its_scheme_host_and_port(url, shown):
    assert find_sources([f" {url} "])[0].origin == shown


def test_no_piece_of_an_unescaped_password_is_taken_for_a_host_or_port():
    pieces, signs = ["", "777", "zzz", "zz.zz"], "/?#@:[ "
    for user, *password in product(["zzz", "zz@zz.zz"], pieces, signs, pieces, signs, pieces):
        url = f"rtsp://{user}:{''.join(password)}@camera:554/one"
        assert redact_url(url) in ("rtsp://camera:554", "rtsp://..."), url


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:s3cret/s3cret@camera/one",
        "rtsp://me:s3cret@s3cret#s3cret@camera/one",
        "rtsp://me:s3cret",
        "rtsp://camera&password=s3cret",
        "rtsp:/me:s3cret@camera/one",
        "'rtsp://me:s3cret@camera/one'",
        "me:s3cret@camera/one",
        "camera/video.cgi?pass=s3cret",
    ],
)
def test_a_malformed_url_is_refused_and_not_repeated(cli, url):
    Path("a.png").touch()
    for sources in ([url], ["a.png", url]):
        error = cli("predict", *sources, "--debug", code=2).err
        assert "URL" in error and "s3cret" not in error
    for source in (url, Path(url)):
        with pytest.raises(UsageError) as refusal:
            list(many_sources(source))
        assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "track {}",
        "predict {}",
        "predict a.png --model {}",
        "predict a.png --every={}",
        "data pick {} --count 1 --out p",
    ],
)
def test_a_url_in_the_wrong_place_is_not_repeated(cli, line):
    Path("a.png").touch()
    words = line.format("rtsp://me:s3cret@camera/s3cret").split()
    outcome = cli(*words, "--debug", code=2)
    assert "Error" in outcome.err and "s3cret" not in outcome.err + outcome.out


def test_a_file_whose_name_resembles_a_url_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("12:00@2x.png").touch()
    for word in ("12:00@2x.png", "12:*@2x.png"):
        assert [source.origin for source in find_sources([word])] == ["12:00@2x.png"]
