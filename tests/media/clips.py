"""Small videos as cameras and editors save them."""

from fractions import Fraction

import av
import numpy as np

B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:keyint=20:scenecut=0"}


def grey(value, height=64, width=96):
    return np.full((height, width, 3), value, np.uint8)


def panning(count):
    """A view that moves over noise, so that each frame differs and is coded from its neighbours."""
    coarse = np.random.default_rng(0).integers(0, 256, (16, count // 4 + 25, 3), np.uint8)
    scene = coarse.repeat(4, axis=0).repeat(4, axis=1)
    return [np.ascontiguousarray(scene[:, left : left + 96]) for left in range(count)]


def write_clip(
    file,
    pictures,
    rate=25,
    *,
    codec="libx264",
    ticks=None,
    sound=0,
    options=(),
    prepare=None,
    **how,
):
    """`ticks` are the frames' times in units of 1 / rate, and `sound` its length in seconds."""
    with av.open(file, "w", **how) as container:
        stream = container.add_stream(codec, Fraction(rate), dict(options))
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if prepare:
            prepare(stream)
        audio = container.add_stream("mp2", 16000, layout="mono") if sound else None
        for tick, picture in zip(ticks or range(len(pictures)), pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio:
            silence = np.zeros((1, 16000 * sound), np.int16)
            frame = av.AudioFrame.from_ndarray(silence, "s16", "mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux([*audio.encode(frame), *audio.encode(None)])


def played(file):
    """The pictures, their times and the whole length in seconds."""
    with av.open(file) as container:
        frames = list(container.decode(video=0))
        pictures = [frame.to_ndarray(format="rgb24") for frame in frames]
        return pictures, [frame.time for frame in frames], container.duration / 1e6
