import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import walnut_edge
from walnut_edge.cli import main
from walnut_edge.geometry.calibration import Calibration

# DDS finds peers by multicast, so it runs where there is no network but a loopback of its own.
ISOLATED = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_a_robot_works_through_real_rclpy_and_a_restart_of_the_daemon(toy_model, tmp_path):
    if not (ros_python := os.environ.get("WALNUT_ROS_PYTHON")):
        pytest.skip(
            "set WALNUT_ROS_PYTHON to a Python that has rclpy: scripts/checks/make_ros_venv.sh makes one"
        )
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs `ip`, and the right to make a network namespace with `unshare -n`")
    (tmp_path / "camera.yaml").write_text(Calibration.pinhole(640, 360, 700).to_yaml())
    (config := tmp_path / "walnut.toml").write_text(
        "threads = 1\nmax_age_ms = 60000\n"
        '[capture]\nwidth_px = 640\nfps = 9\n[locate]\ncalibration = "camera.yaml"\n'
    )
    here = Path(__file__).parent
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(
            map(str, [Path(walnut_edge.__file__).parents[1], here.parent / "standins"])
        ),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_STATIC_PEERS": "",
        "ROS_DOMAIN_ID": str(1 + os.getpid() % 100),  # Shared memory is not in the namespace.
        "ROS_HOME": str(tmp_path),
        "WALNUT_TOKEN": "a-token-for-the-tests",
    }
    daemon = [sys.executable, "-m", "walnut_edge", "serve", "--model", toy_model, "--config", config]
    with (log := tmp_path / "robot.log").open("w") as output:
        robot = subprocess.Popen(
            [*ISOLATED, ros_python, here / "robot.py", *daemon],
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        robot.wait(300)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(robot.pid, signal.SIGKILL)
    said = log.read_text()
    assert "the robot is satisfied" in said and "Traceback" not in said, said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "source its setup.bash"),
        (["--max-age-ms", "nan"], "--max-age-ms"),
        (["--url", "pi:8000"], "--url"),
    ],
)
def test_the_command_names_what_is_wrong(options, cause, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert main(["ros2", *options]) == 1
    assert cause in capsys.readouterr().err
