"""UEGMC: estimating why a prediction is uncertain. docs/uncertainty.md has the method."""
