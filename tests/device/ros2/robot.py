"""A robot that uses `walnut ros2` through real rclpy. test_node.py runs it in a network namespace.

It takes the command that starts the daemon, and ends with an error if the node does not do as the docs say.
"""

import json
import os
import signal
import struct
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PointStamped, PoseArray, PoseStamped
from rclpy.duration import Duration
from rclpy.time import Time
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String
from std_srvs.srv import Trigger
from visualization_msgs.msg import Marker, MarkerArray

from walnut_edge.client import Client

PATIENCE_S = 60
FLANGE_M = (1.0, 2.0, 0.5)
POSE_DELAY_S = 0.5
HEARD_TYPES = {
    "/arm/walnut/detections": String,
    "/arm/walnut/detection_points": PointCloud2,
    "/arm/walnut/targets": String,
    "/arm/walnut/target_poses": PoseArray,
    "/arm/walnut/markers": MarkerArray,
    "/arm/walnut/report_replies": String,
    "/diagnostics": DiagnosticArray,
}


class Robot:
    def __init__(self):
        self.node = node = rclpy.create_node("robot", namespace="arm")
        self.heard = defaultdict(list)
        for topic, kind in HEARD_TYPES.items():
            node.create_subscription(kind, topic, self.heard[topic.rpartition("/")[2]].append, 10)
        self.poses = node.create_publisher(PoseStamped, "flange", 10)
        self.reports = node.create_publisher(String, "walnut/report", 10)
        self.picks = node.create_publisher(PointStamped, "walnut/picked", 10)
        self.clear = node.create_client(Trigger, "walnut/clear_targets")
        self.delay_s = POSE_DELAY_S
        node.create_timer(0.02, self.publish_pose)

    def publish_pose(self):
        message = PoseStamped()
        message.header.frame_id = "platform"
        message.header.stamp = (self.node.get_clock().now() - Duration(seconds=self.delay_s)).to_msg()
        place = message.pose.position
        place.x, place.y, place.z = FLANGE_M
        self.poses.publish(message)

    def until(self, condition):
        deadline_s = time.monotonic() + PATIENCE_S
        while not (value := condition()):
            assert time.monotonic() < deadline_s, f"waited in vain: {self.heard['diagnostics'][-1:]}"
            rclpy.spin_once(self.node, timeout_sec=0.05)
        return value

    def next(self, topic, condition=lambda _: True):
        self.heard[topic].clear()
        return self.until(lambda: next(filter(condition, self.heard[topic]), None))

    def next_json(self, topic, condition=lambda _: True):
        return json.loads(self.next(topic, lambda message: condition(json.loads(message.data))).data)

    def await_health(self, job, level, code):
        wanted = (f"arm/walnut: {job}", bytes([level]), code)
        self.next(
            "diagnostics",
            lambda message: (
                wanted in [(each.name, each.level, each.values[0].value) for each in message.status]
            ),
        )

    def report(self, publisher, message):
        self.until(
            lambda: publisher.get_subscription_count() and self.node.count_publishers("walnut/report_replies")
        )
        publisher.publish(message)
        return self.next_json("report_replies")


def start(stack, *command):
    process = stack.enter_context(subprocess.Popen(command))
    stack.callback(process.kill)
    return process


def check_detections(robot):
    result = robot.next_json("detections")
    assert result["live"] and [nut["box"]["x1"] for nut in result["detections"]] == [100]
    # Both machines are this one, so the stamp can be checked against the daemon's own clock.
    stamp = result["header"]["stamp"]
    age_s = robot.node.get_clock().now().nanoseconds / 1e9 - stamp["sec"] - stamp["nanosec"] / 1e9
    assert abs(age_s - (time.monotonic() - result["captured_monotonic_s"])) < POSE_DELAY_S / 2
    cloud = robot.next("detection_points")
    assert (cloud.header.frame_id, cloud.width) == ("camera_optical_frame", 1)
    assert abs(struct.unpack_from("<3f", cloud.data)[2] - result["detections"][0]["position_m"]["z"]) < 1e-3
    return result


def check_targets(robot, result):
    reply = robot.next_json("targets", lambda reply: reply["targets"])
    [target] = reply["targets"]
    assert reply["header"]["frame_id"] == "platform"
    for axis, flange_m in zip("xyz", FLANGE_M, strict=True):
        assert abs(target["position_m"][axis] - flange_m - result["detections"][0]["position_m"][axis]) < 0.05
    poses = robot.next("target_poses")
    assert abs(poses.poses[0].position.x - target["position_m"]["x"]) < 0.01
    assert Time.from_msg(poses.header.stamp).nanoseconds < robot.node.get_clock().now().nanoseconds
    kinds = [(marker.type, marker.text) for marker in robot.next("markers").markers[1:]]
    assert kinds == [(Marker.SPHERE_LIST, ""), (Marker.TEXT_VIEW_FACING, str(target["id"]))]
    return {"id": target["id"], "session_id": reply["session_id"]}


def main(daemon_command):
    rclpy.init()
    robot, client = Robot(), Client(token=os.environ["WALNUT_TOKEN"])
    with ExitStack() as stack:
        options = (
            "--max-age-ms",
            "60000",
            "--ros-args",
            "-r",
            "__ns:=/arm",
            "-r",
            "walnut/flange_pose:=flange",
        )
        node = start(stack, sys.executable, "-m", "walnut_edge", "ros2", *options)
        robot.await_health("detections", 2, "unreachable")

        daemon = start(stack, *daemon_command)
        result = check_detections(robot)
        first = check_targets(robot, result)
        before_s = time.monotonic()
        newest_s = client.request("GET", "/v1/poses")["newest"]["time_s"]
        assert before_s - 5 < newest_s < time.monotonic() - 0.9 * POSE_DELAY_S
        reply = robot.report(robot.reports, String(data=json.dumps(first | {"state": "failed"})))
        assert reply == {"ok": True, "id": first["id"], "state": "failed", "attempts": 1}
        assert robot.report(robot.reports, String(data="picked 3"))["code"] == "bad-parameter"

        daemon.kill()
        robot.await_health("targets", 2, "unreachable")
        robot.await_health("detections", 2, "unreachable")
        for topic in ("detections", "targets"):
            robot.heard[topic].clear()
        robot.await_health("detections", 2, "unreachable")
        assert robot.heard["detections"] == robot.heard["targets"] == []
        assert [marker.action for marker in robot.heard["markers"][-1].markers] == [Marker.DELETEALL]

        start(stack, *daemon_command)
        second = check_targets(robot, check_detections(robot))
        assert second["id"] == first["id"] and second["session_id"] != first["session_id"]
        assert (
            robot.report(robot.reports, String(data=json.dumps(first | {"state": "picked"})))["ok"] is False
        )
        pick = PointStamped(point=robot.next("target_poses").poses[0].position)
        assert robot.report(robot.picks, pick) == {
            "ok": True,
            "id": second["id"],
            "state": "picked",
            "attempts": 1,
        }
        robot.until(robot.clear.service_is_ready)
        cleared = robot.clear.call_async(Trigger.Request())
        assert robot.until(cleared.result).success
        robot.next_json(
            "targets", lambda reply: second["id"] not in [each["id"] for each in reply["targets"]]
        )

        robot.delay_s = 30
        robot.await_health("poses", 2, "wrong-time")
        node.send_signal(signal.SIGTERM)
        assert node.wait(PATIENCE_S) == 0
    print("the robot is satisfied")


if __name__ == "__main__":
    main(sys.argv[1:])
