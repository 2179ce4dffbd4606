"""The kinds of head. Each is a module with `TRAITS`, `GRID`, `fit` and `apply`, as in `base.Kind`."""
