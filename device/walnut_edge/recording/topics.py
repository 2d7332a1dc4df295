"""The topics and coordinate frames of a recording."""

from walnut_edge.recording.mcap_file import Topic

_STRING = "std_msgs/msg/String"

IMAGE = Topic("/walnut/camera/image/compressed", "sensor_msgs/msg/CompressedImage")
CAMERA_INFO = Topic("/walnut/camera/camera_info", "sensor_msgs/msg/CameraInfo")
BOXES = Topic("/walnut/camera/boxes", "visualization_msgs/msg/ImageMarker")
TF = Topic("/tf", "tf2_msgs/msg/TFMessage")
MARKERS = Topic("/walnut/recorded/markers", "visualization_msgs/msg/MarkerArray")
# These are not the node's names, so that playing a bag cannot hand old targets to a controller.
FLANGE_POSE = Topic("/walnut/recorded/flange_pose", "geometry_msgs/msg/PoseStamped")
DETECTIONS = Topic("/walnut/recorded/detections", _STRING)
TARGETS = Topic("/walnut/recorded/targets", _STRING)
PROBLEMS = Topic("/walnut/recorded/problems", _STRING)
REPORTS = Topic("/walnut/recorded/reports", _STRING)
SETTINGS = Topic("/walnut/recorded/settings", _STRING)
# A replay reads only these two and the pictures.
SESSION = Topic("/walnut/replay/session", _STRING)
STEPS = Topic("/walnut/replay/steps", _STRING)

BASE_FRAME, FLANGE_FRAME, CAMERA_FRAME = "walnut_base", "walnut_flange", "walnut_camera_optical"
