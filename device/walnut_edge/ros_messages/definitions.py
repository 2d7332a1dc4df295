"""The fields of the standard ROS 2 message types that are recorded. An MCAP file carries them."""

import re

_FIELDS = {
    "builtin_interfaces/Duration": "int32 sec, uint32 nanosec",
    "builtin_interfaces/Time": "int32 sec, uint32 nanosec",
    "geometry_msgs/Point": "float64 x, float64 y, float64 z",
    "geometry_msgs/Pose": "geometry_msgs/Point position, geometry_msgs/Quaternion orientation",
    "geometry_msgs/PoseStamped": "std_msgs/Header header, geometry_msgs/Pose pose",
    "geometry_msgs/Quaternion": "float64 x, float64 y, float64 z, float64 w",
    "geometry_msgs/Transform": "geometry_msgs/Vector3 translation, geometry_msgs/Quaternion rotation",
    "geometry_msgs/TransformStamped": (
        "std_msgs/Header header, string child_frame_id, geometry_msgs/Transform transform"
    ),
    "geometry_msgs/Vector3": "float64 x, float64 y, float64 z",
    "sensor_msgs/CameraInfo": (
        "std_msgs/Header header, uint32 height, uint32 width, string distortion_model, float64[] d, "
        "float64[9] k, float64[9] r, float64[12] p, uint32 binning_x, uint32 binning_y, "
        "sensor_msgs/RegionOfInterest roi"
    ),
    "sensor_msgs/CompressedImage": "std_msgs/Header header, string format, uint8[] data",
    "sensor_msgs/RegionOfInterest": (
        "uint32 x_offset, uint32 y_offset, uint32 height, uint32 width, bool do_rectify"
    ),
    "std_msgs/ColorRGBA": "float32 r, float32 g, float32 b, float32 a",
    "std_msgs/Header": "builtin_interfaces/Time stamp, string frame_id",
    "std_msgs/String": "string data",
    "tf2_msgs/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "visualization_msgs/ImageMarker": (
        "std_msgs/Header header, string ns, int32 id, int32 type, int32 action, "
        "geometry_msgs/Point position, float32 scale, std_msgs/ColorRGBA outline_color, uint8 filled, "
        "std_msgs/ColorRGBA fill_color, builtin_interfaces/Duration lifetime, geometry_msgs/Point[] points, "
        "std_msgs/ColorRGBA[] outline_colors"
    ),
    "visualization_msgs/Marker": (
        "std_msgs/Header header, string ns, int32 id, int32 type, int32 action, geometry_msgs/Pose pose, "
        "geometry_msgs/Vector3 scale, std_msgs/ColorRGBA color, builtin_interfaces/Duration lifetime, "
        "bool frame_locked, geometry_msgs/Point[] points, std_msgs/ColorRGBA[] colors, "
        "string texture_resource, sensor_msgs/CompressedImage texture, "
        "visualization_msgs/UVCoordinate[] uv_coordinates, string text, string mesh_resource, "
        "visualization_msgs/MeshFile mesh_file, bool mesh_use_embedded_materials"
    ),
    "visualization_msgs/MarkerArray": "visualization_msgs/Marker[] markers",
    "visualization_msgs/MeshFile": "string filename, uint8[] data",
    "visualization_msgs/UVCoordinate": "float32 u, float32 v",
}
_SEPARATOR = "=" * 80


def definition(type_name: str) -> str:
    """Returns the `ros2msg` text of a type such as `std_msgs/msg/String`, and of every type that it uses."""
    names = [type_name.replace("/msg/", "/")]
    for name in names:
        names += sorted(set(re.findall(r"\w+/\w+", _FIELDS[name])) - set(names))
    sections = [_FIELDS[names[0]], *(f"{_SEPARATOR}\nMSG: {name}\n{_FIELDS[name]}" for name in names[1:])]
    return "\n".join(sections).replace(", ", "\n") + "\n"
