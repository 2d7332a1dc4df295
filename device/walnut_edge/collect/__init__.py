"""The daemon's collector, which keeps doubtful and novel frames for `walnut review` and `walnut adapt`."""
