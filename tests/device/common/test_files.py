import os
import stat

import pytest

from walnut_edge.common.files import write_whole


@pytest.fixture(autouse=True)
def private_umask():
    before = os.umask(0o077)
    yield
    os.umask(before)


@pytest.mark.parametrize(("service_mode", "expected"), [(None, 0o600), (0o644, 0o644)])
def test_only_the_services_files_ignore_the_umask(tmp_path, service_mode, expected):
    write_whole(path := tmp_path / "new", b"first", service_mode)
    assert stat.S_IMODE(path.stat().st_mode) == expected
    path.chmod(0o660)
    write_whole(path, b"second", service_mode)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"second", 0o660)


@pytest.mark.parametrize(("service_mode", "expected"), [(None, b"old"), (0o644, b"new")])
def test_only_the_services_files_are_written_through_a_link(tmp_path, service_mode, expected):
    (tmp_path / "other").write_bytes(b"old")
    (tmp_path / "link").symlink_to(tmp_path / "other")
    write_whole(tmp_path / "link", b"new", service_mode)
    assert ((tmp_path / "link").read_bytes(), (tmp_path / "other").read_bytes()) == (b"new", expected)
