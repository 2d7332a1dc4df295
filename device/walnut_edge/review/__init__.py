"""`walnut review`: a local page on which a person checks a model's labels, most doubtful tiles first."""
