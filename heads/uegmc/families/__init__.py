"""The families of classifiers whose disagreement shows each kind of uncertainty."""
