"""Statistics and solvers, as plain functions on arrays."""
