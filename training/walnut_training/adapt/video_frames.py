"""Saves a few frames from all over each video, which are then treated as pictures."""

import logging
import math
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from walnut_edge.capture.frame import SourceError
from walnut_edge.common.progress import with_progress
from walnut_edge.detect.results import printable
from walnut_training.adapt.sampling import evenly
from walnut_training.data.tiles import write_tile

log = logging.getLogger(__name__)

FRAMES_APART = 8  # Nearer frames show nothing new.
# Frames are named after one of this many parts of their video, and a part is held out or trained on whole.
PARTS = 8


def save_frames(videos: dict[Path, str], most: int, folder: Path) -> dict[Path, str]:
    """Saves about `most` frames in all. Videos come with a name each, and frames are returned with theirs."""
    frames = {}
    folder.mkdir(parents=True, exist_ok=True)
    for video in with_progress(evenly(list(videos), most), "reading videos", "video"):
        try:
            for number, place, bgr in _sample(video, math.ceil(most / len(videos))):
                name = f"{videos[video]}-part{int(place * PARTS) + 1}_{number:06}"
                write_tile(path := folder / f"{name}.jpg", bgr)
                frames[path] = name
        except SourceError as error:
            log.warning("%s, and is left out", error)
    return frames


def _sample(video: Path, most: int) -> Iterator[tuple[int, float, NDArray[np.uint8]]]:
    """Yields frames, each with its number and its place in the video from 0 to 1."""
    from walnut_edge.capture.ffmpeg import Decoder, open_video, read_packets

    target, failure = str(video.absolute()), f"{printable(video)} is not a video that can be read"
    with open_video(target, failure) as container:
        is_key = [packet.is_keyframe for packet in read_packets(container)]
    count = min(most, math.ceil(len(is_key) / FRAMES_APART))
    keys = np.flatnonzero(is_key).tolist()
    # A key frame is decoded without its neighbours, so a long video takes no longer than a short one.
    keys_only = 2 * len(keys) >= count
    wanted = evenly(keys if keys_only else range(len(is_key)), count)
    number = -1
    with open_video(target, failure) as container:
        decoder = Decoder(container.streams.video[0], threads=1 if keys_only else 0)
        for index, packet in enumerate(chain(read_packets(container), [None])):
            if keys_only and index not in wanted:
                continue
            frames = decoder.decode(packet)
            if keys_only:
                frames += decoder.decode(None)
                decoder.skip_to_key_frame()
            for frame in frames:
                number = index if keys_only else number + 1
                if number in wanted:
                    yield number, number / len(is_key), decoder.to_bgr(frame)
    if number < 0:
        raise SourceError(failure)
