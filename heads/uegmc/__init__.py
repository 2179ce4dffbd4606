"""UEGMC: estimating why a prediction is uncertain. docs/uncertainty.md describes the method.

The name is that of the paper *Estimating Uncertainty in Galaxy Morphology Classification*. These terms are
used throughout:

- The *base* is the head's own classifier, an ordinary probe.
- A *kind* of uncertainty is model, data, modality or boundary.
- A *family* is a set of probes, its *members*, that differ in one respect: the backbone's size (model), its
  pretraining (data), or the class definitions that they are given (modality).
- *UEGMC-P* predicts the uncertainties from the base's features alone.
- *UEGMC-B* measures them by running every member of a family.
- The *oracle* is UEGMC-P with the true Brier scores in place of its estimates.
"""
