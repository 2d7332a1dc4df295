"""The ROS 2 node, which is a client of the HTTP API. Only `node.py` imports ROS."""
