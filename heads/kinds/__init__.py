"""The kinds of head. Each is one module with `GRID`, `fit` and `apply`, as `base.Kind` describes."""
