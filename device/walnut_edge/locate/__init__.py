"""From boxes to targets: whether a frame can be believed, which fruit is which, and where it is."""
