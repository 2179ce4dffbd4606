"""The objects of a store, with their catalogue columns, labels, marks and splits."""
