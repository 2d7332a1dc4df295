"""Counting the fruit in a set of photographs."""
