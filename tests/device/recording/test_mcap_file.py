import errno
import itertools
import os
from contextlib import suppress

import numpy as np
import pytest
from rosbags.rosbag2 import Reader

from walnut_edge.recording.mcap_file import DamagedRecordingError, McapFile, Topic, read_messages
from walnut_edge.ros_messages import standard

TOPIC = Topic("/words", "std_msgs/msg/String")
MESSAGES = [standard.string(np.random.default_rng(n).bytes(300).hex()) for n in range(3)]


class Killed(BaseException):
    pass


def write(path):
    file = McapFile(path)
    for time_ns, message in enumerate(MESSAGES):
        promised = file.size_with([(TOPIC, message)])
        file.add([(TOPIC, message)], time_ns)
        file.flush()
    file.close()
    return promised


def ours(path):
    return [data for _, _, data in read_messages(path)]


def theirs(path):
    with Reader(path) as reader:
        return [bytes(data) for _, _, data in reader.messages()]


def test_a_closed_file_is_within_its_promised_size_and_is_never_overwritten(tmp_path):
    path = tmp_path / "a.mcap"
    assert write(path) >= path.stat().st_size
    with pytest.raises(FileExistsError):
        McapFile(path)
    assert ours(path) == theirs(path) == MESSAGES


@pytest.mark.parametrize(("fatal_write", "kept"), [(5, 1), (7, 1), (8, 1), (9, 2), (11, 2)])
def test_a_kill_in_the_middle_of_a_chunk_leaves_a_whole_file(tmp_path, monkeypatch, fatal_write, kept):
    pwrite, writes = os.pwrite, itertools.count()

    def dying(descriptor, data, offset):
        if next(writes) < fatal_write:
            return pwrite(descriptor, data, offset)
        if len(data) > 100:
            pwrite(descriptor, data[:100], offset)
        raise Killed

    monkeypatch.setattr(os, "pwrite", dying)
    with pytest.raises(Killed):
        write(path := tmp_path / "a.mcap")
    assert ours(path) == theirs(path) == MESSAGES[:kept]


def test_a_disk_that_fills_at_any_point_leaves_a_whole_file(tmp_path, monkeypatch):
    write(tmp_path / "whole.mcap")
    pwrite, kept = os.pwrite, set()
    for room in range(200, (tmp_path / "whole.mcap").stat().st_size, 131):

        def filling(descriptor, data, offset, room=room):
            if offset >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return pwrite(descriptor, data[: room - offset], offset)

        monkeypatch.setattr(os, "pwrite", filling)
        with pytest.raises(OSError, match="No space"):
            write(path := tmp_path / f"{room}.mcap")
        kept.add(count := len(ours(path)))
        assert ours(path) == theirs(path) == MESSAGES[:count]
    assert kept == {0, 1, 2, 3}


def test_a_cut_or_damaged_file_gives_only_true_messages(tmp_path):
    write(path := tmp_path / "a.mcap")
    whole = path.read_bytes()
    for at in range(0, len(whole), 53):
        for spoilt in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(spoilt)
            read = []
            with suppress(DamagedRecordingError):
                read.extend(data for _, _, data in read_messages(path))
            assert read == MESSAGES[: len(read)]
