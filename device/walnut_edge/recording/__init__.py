"""Records a run of the daemon to MCAP, and replays it."""
