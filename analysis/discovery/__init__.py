"""Getting to know a store that has no labels: its clusters, and the objects to label first."""
