"""Procedural walnut canopies with known nut positions, for training and for the demo source."""

from walnut_edge.synthetic.demo import DemoCanopy, View
from walnut_edge.synthetic.scene import Scene, render_ground, render_scene

__all__ = ["DemoCanopy", "Scene", "View", "render_ground", "render_scene"]
