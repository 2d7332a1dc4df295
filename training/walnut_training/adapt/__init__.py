"""`walnut adapt`: fine-tunes a model on a grower's pictures, labelled or not, and judges the result."""
