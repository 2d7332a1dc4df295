"""Standard ROS 2 messages as CDR bytes, for recordings and for the ROS 2 node. It needs no ROS."""
