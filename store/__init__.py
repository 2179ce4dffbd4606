"""The store: a folder that keeps a dataset's objects, labels, splits, feature sets and heads."""
