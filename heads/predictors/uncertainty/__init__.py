"""The part of a UEGMC head that says why a prediction is uncertain."""
