import pytest
from pydantic import BaseModel

from walnut_edge.common.toml_file import read_toml
from walnut_edge.errors import WalnutError


class Server(BaseModel, extra="forbid"):
    port: int


class Settings(BaseModel, extra="forbid"):
    server: Server
    spares: tuple[Server, ...] = ()
    size: tuple[int, int] = (1, 1)


def test_a_file_saved_on_windows_is_read(tmp_path):
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbf[server]\r\nport = 80\r\n")
    assert read_toml(tmp_path / "a.toml", Settings).server.port == 80


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[server]\nprot = 1", "unknown key 'server.prot'"),
        (b"[server]\nport = 'x'", "'server.port': Input should be a valid integer"),
        (b"server.port = 1\n[spares]\nport = 2", r"'spares': must be a list.*\[\[spares\]\]"),
        (b"server.port = 1\nsize = 2", "'size': must be a list$"),
        (b"server.port = 1\nsize = [2]", "'size': too few values"),
        (b"server.port = 1\nsize = [2, 2, 2]", "'size': too many values; the most is 2"),
        (b"[server]\nport =", "not valid TOML"),
        ("[server]".encode("utf-16"), "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_fault_is_one_line_with_the_file_and_key(tmp_path, content, cause):
    if content:
        (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(WalnutError, match=rf"a\.toml: {cause}[^\n]*\Z"):
        read_toml(tmp_path / "a.toml", Settings)
