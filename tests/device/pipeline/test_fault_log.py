from walnut_edge.pipeline import fault_log
from walnut_edge.pipeline.fault_log import FaultLog, read_episodes
from walnut_edge.pipeline.faults import Fault, FaultCode


def test_a_flood_of_one_fault_is_capped_seldom_written_and_pushes_out_no_other(tmp_path, monkeypatch):
    writes, write = [], fault_log.write_whole
    monkeypatch.setattr(fault_log, "write_whole", lambda *args: writes.append(write(*args)))
    monkeypatch.setattr(fault_log, "EPISODE_S", 0)
    path = tmp_path / "faults.json"
    faults = FaultLog(path)
    faults.note(Fault(FaultCode.SOURCE_UNAVAILABLE, "cable"))
    for number in range(300):
        faults.note(Fault(FaultCode.BLURRED, f"{number:<2000}"))
    faults.close(30)
    assert [episode.detail.strip() for episode in read_episodes(path)] == ["299", "298", "297", "cable"]
    assert len(writes) <= 3
    assert path.stat().st_size < 3000


def test_a_corrupt_log_is_started_afresh(tmp_path):
    path = tmp_path / "faults.json"
    path.write_bytes(b"\0" * 100)
    faults = FaultLog(path)
    faults.note(Fault(FaultCode.STALE, "late"))
    faults.close(30)
    assert [episode.detail for episode in read_episodes(path)] == ["late"]
