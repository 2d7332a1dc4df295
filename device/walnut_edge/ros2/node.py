"""The rclpy node: its topics, its service and its threads."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import PointStamped, PoseArray, PoseStamped
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from walnut_edge.client import Client, NoResult
from walnut_edge.errors import WalnutError
from walnut_edge.ros2 import results
from walnut_edge.ros2.clock import RosClock
from walnut_edge.ros2.health import Health, Level
from walnut_edge.ros2.poses import PoseForwarder
from walnut_edge.ros2.reports import State, report_by_id, report_by_position
from walnut_edge.ros_messages.standard import NS_PER_S, Header

RESULT_TYPES = {
    results.DETECTIONS: String,
    results.DETECTION_POINTS: PointCloud2,
    results.TARGETS: String,
    results.TARGET_POSES: PoseArray,
    results.MARKERS: MarkerArray,
}
POSES_PERIOD_S, TARGETS_PERIOD_S, RETRY_S = 0.02, 0.1, 0.1
DIAGNOSTICS_PERIOD_S, DIAGNOSTICS_CHECK_S = 1.0, 0.1
# Best effort, because such a subscriber hears both reliable and best-effort publishers.
POSES_QOS = QoSProfile(depth=200, reliability=ReliabilityPolicy.BEST_EFFORT)
REPORTS_DEPTH = 100


@dataclass(frozen=True)
class NodeSettings:
    url: str
    base_frame: str | None  # None takes it from the first pose.
    camera_frame: str
    max_age_ms: float


def run_node(client: Client, settings: NodeSettings, ros_args: Sequence[str]) -> None:
    """Runs the node until a signal stops it."""
    try:
        rclpy.init(args=["walnut", "--ros-args", *ros_args])
    except RuntimeError as error:
        raise WalnutError(f"ROS 2 did not start: {error}") from error
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            WalnutNode(client, settings).spin()
    finally:
        rclpy.try_shutdown()


class WalnutNode:
    """Subscriptions run on the executor. Each job that waits for the daemon has a thread of its own."""

    def __init__(self, client: Client, settings: NodeSettings) -> None:
        self._client, self._url = client, settings.url
        self._node = node = rclpy.create_node("walnut")
        ros_clock = node.get_clock()
        clock = RosClock(lambda: ros_clock.now().nanoseconds)
        self._poses = PoseForwarder(client, clock, settings.base_frame)
        self._detections = results.DetectionRelay(
            client, clock, self._publish, settings.camera_frame, settings.max_age_ms
        )
        self._targets = results.TargetRelay(
            client, clock, self._publish, lambda: self._poses.base_frame, settings.max_age_ms
        )
        self._stopping = threading.Event()
        self._codes: dict[str, str] = {}  # as last published on /diagnostics
        self._diagnosed_s = 0.0
        # A depth of one, and no latching, so that an old result is never queued or handed to a newcomer.
        self._publishers = {name: node.create_publisher(kind, name, 1) for name, kind in RESULT_TYPES.items()}
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._replies = node.create_publisher(String, "walnut/report_replies", REPORTS_DEPTH)
        node.create_subscription(PoseStamped, "walnut/flange_pose", self._on_pose, POSES_QOS)
        node.create_subscription(String, "walnut/report", self._on_report, REPORTS_DEPTH)
        for state in ("picked", "failed"):
            on_point = partial(self._on_point, state)
            node.create_subscription(PointStamped, f"walnut/{state}", on_point, REPORTS_DEPTH)
        node.create_service(Trigger, "walnut/clear_targets", self._on_clear)

    def spin(self) -> None:
        jobs = [
            (self._poses.send, POSES_PERIOD_S),
            (self._relay_detections, 0),
            (self._targets.relay, TARGETS_PERIOD_S),
            (self._diagnose, DIAGNOSTICS_CHECK_S),
        ]
        # Daemon threads, because a call to a hung daemon takes seconds to give up.
        threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
        executor = SingleThreadedExecutor()
        executor.add_node(self._node)
        for thread in threads:
            thread.start()
        try:
            while rclpy.ok() and not self._stopping.is_set():
                executor.spin_once(timeout_sec=0.2)
        except Exception:
            if rclpy.ok():  # Otherwise a signal has closed ROS in the middle of a call.
                raise
        finally:
            self._stopping.set()
            for thread in threads:
                thread.join(2 * results.WAIT_S)
        if rclpy.ok():
            raise WalnutError("the node has stopped, because one of its threads failed")

    def _repeat(self, job: Callable[[], None], pause_s: float) -> None:
        try:
            while not self._stopping.wait(pause_s):
                job()
        except Exception:
            if rclpy.ok():
                raise
        finally:
            self._stopping.set()

    def _relay_detections(self) -> None:
        self._detections.relay()
        if self._detections.health.level >= Level.ERROR:
            self._stopping.wait(RETRY_S)

    def _publish(self, topic: str, message: bytes) -> None:
        self._publishers[topic].publish(message)

    def _on_pose(self, message: PoseStamped) -> None:
        place, turn = message.pose.position, message.pose.orientation
        self._poses.receive(_header(message), (place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w))

    def _on_report(self, message: String) -> None:
        self._reply(partial(report_by_id, self._client, message.data))

    def _on_point(self, state: State, message: PointStamped) -> None:
        def report() -> dict[str, object]:
            self._poses.check_frame(_header(message))
            point = message.point
            return report_by_position(self._client, (point.x, point.y, point.z), state)

        self._reply(report)

    def _reply(self, report: Callable[[], dict[str, object]]) -> None:
        """Makes a report and publishes how it went. It is never repeated, since each adds an attempt."""
        try:
            reply = {"ok": True, **report()}
        except NoResult as error:
            reply = {"ok": False, "code": error.code, "detail": str(error)}
            self._node.get_logger().error(f"a report failed: {error}")
        self._replies.publish(String(data=json.dumps(reply)))

    def _on_clear(self, _request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        try:
            self._client.clear_targets()
            response.success = True
        except NoResult as error:
            response.message = str(error)
        return response

    def _diagnose(self) -> None:
        """Publishes each job's health once a second, and at once when it changes. A change is also logged."""
        healths = {
            "detections": self._detections.health.or_expired(results.NO_ANSWER),
            "targets": self._targets.health.or_expired(results.NO_ANSWER),
            "poses": self._poses.health,
        }
        changed = [job for job, health in healths.items() if health.code != self._codes.get(job)]
        if not changed and time.monotonic() - self._diagnosed_s < DIAGNOSTICS_PERIOD_S:
            return
        for job in changed:
            self._codes[job] = healths[job].code
            self._node.get_logger().info(f"{job}: {healths[job].message}")
        message = DiagnosticArray(status=[self._status(job, health) for job, health in healths.items()])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._diagnostics.publish(message)
        self._diagnosed_s = time.monotonic()

    def _status(self, job: str, health: Health) -> DiagnosticStatus:
        values = {"code": health.code, **health.values}
        return DiagnosticStatus(
            level=bytes([health.level]),
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: {job}",
            message=health.message,
            hardware_id=self._url,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )


def _header(message: Any) -> Header:
    stamp = message.header.stamp
    return Header(stamp.sec * NS_PER_S + stamp.nanosec, message.header.frame_id)
