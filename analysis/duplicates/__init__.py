"""Finding the objects that a store holds twice."""
