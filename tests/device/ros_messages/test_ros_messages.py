"""The encoders against rosbags, an independent implementation that has ROS 2's own definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from walnut_edge.ros_messages import markers, standard
from walnut_edge.ros_messages.definitions import definition
from walnut_edge.ros_messages.standard import Header

JAZZY = get_typestore(Stores.ROS2_JAZZY)
POSE = (1, 2, 3, 0, 0.6, 0, 0.8)
# Every length of text leaves the next field at another alignment.
headers = st.builds(Header, st.integers(0, 2 * 10**18), st.text("aé/_", max_size=9))


def decode(type_name, data):
    message = JAZZY.deserialize_cdr(data, type_name)
    assert bytes(JAZZY.serialize_cdr(message, type_name)) == data
    return message


def values(*vectors):
    return tuple(getattr(vector, axis) for vector in vectors for axis in "xyzw" if hasattr(vector, axis))


@pytest.mark.parametrize(
    "type_name",
    [
        "geometry_msgs/msg/PoseStamped",
        "sensor_msgs/msg/CameraInfo",
        "sensor_msgs/msg/CompressedImage",
        "std_msgs/msg/String",
        "tf2_msgs/msg/TFMessage",
        "visualization_msgs/msg/ImageMarker",
        "visualization_msgs/msg/MarkerArray",
    ],
)
def test_a_definition_is_complete_and_is_ros_2s_own(type_name):
    ours = get_typestore(Stores.EMPTY)
    ours.register(get_types_from_msg(definition(type_name), type_name))
    assert ours.hash_rihs01(type_name) == JAZZY.hash_rihs01(type_name)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(headers, st.binary(max_size=9), st.integers(0, 3))
def test_standard_messages_decode_to_what_was_given(header, data, count):
    image = standard.compressed_image(header, "png", data)
    decoded = decode("sensor_msgs/msg/CompressedImage", image)
    stamp = decoded.header.stamp
    assert Header(stamp.sec * 10**9 + stamp.nanosec, decoded.header.frame_id) == header
    assert decoded.data.tobytes() == standard.read_compressed_image(image) == data
    text = standard.string(header.frame_id)
    assert decode("std_msgs/msg/String", text).data == standard.read_string(text) == header.frame_id

    pose = decode("geometry_msgs/msg/PoseStamped", standard.pose_stamped(header, POSE)).pose
    poses = decode("geometry_msgs/msg/PoseArray", standard.pose_array(header, [POSE] * count)).poses
    assert [values(each.position, each.orientation) for each in (pose, *poses)] == [POSE] * (count + 1)
    links = decode("tf2_msgs/msg/TFMessage", standard.transforms(*[(header, "child", POSE)] * count))
    assert [
        (link.child_frame_id, values(link.transform.translation, link.transform.rotation))
        for link in links.transforms
    ] == [("child", POSE)] * count

    matrix = np.array([[700.0, 0, 320], [0, 710, 180], [0, 0, 1]])
    info = decode(
        "sensor_msgs/msg/CameraInfo", standard.camera_info(header, (640, 360), matrix, "x", [0.1] * 5)
    )
    assert (info.width, info.height, info.d.tolist()) == (640, 360, [0.1] * 5)
    assert (info.k.reshape(3, 3) == matrix).all() and (info.p.reshape(3, 4)[:, :3] == matrix).all()

    points = np.array([(0.5, 7)] * count, [("x", "<f4"), ("id", "<u4")])
    cloud = decode("sensor_msgs/msg/PointCloud2", standard.point_cloud(header, points))
    assert [(each.name, each.offset, each.datatype) for each in cloud.fields] == [("x", 0, 7), ("id", 4, 6)]
    assert (cloud.width, cloud.point_step, cloud.data.tobytes()) == (count, 8, points.tobytes())


@settings(max_examples=15, deadline=None, derandomize=True)
@given(headers)
def test_markers_outline_each_box_and_show_each_target_by_its_state(header):
    outline = decode(
        "visualization_msgs/msg/ImageMarker", markers.box_marker(header, np.float32([[1, 2, 5, 9]]))
    )
    ends = [(point.x, point.y) for point in outline.points]
    assert ends == [(1, 2), (5, 2), (5, 2), (5, 9), (5, 9), (1, 9), (1, 9), (1, 2)]

    targets = [
        {"id": id_, "state": state, "diameter_mm": 40, "position_m": {"x": id_, "y": 0, "z": 1}}
        for id_, state in [(3, "open"), (12, "picked")]
    ]
    encoded = markers.target_markers(header, targets, 1.5)
    wipe, opened, picked, label = decode("visualization_msgs/msg/MarkerArray", encoded).markers
    assert wipe.action == wipe.DELETEALL
    assert (opened.type, opened.ns, opened.scale.x) == (opened.SPHERE_LIST, "open", 0.04)
    assert (values(*opened.points), values(*picked.points)) == ((3, 0, 1), (12, 0, 1))
    assert (label.type, label.text) == (label.TEXT_VIEW_FACING, "3")
    assert (label.lifetime.sec, label.lifetime.nanosec) == (1, 500_000_000)
