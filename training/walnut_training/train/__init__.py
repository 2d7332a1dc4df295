"""Running a recipe: the fit loop, its losses, and the run folder."""
