"""Finds green walnuts among green leaves."""
