"""A local web app to explore and label a store."""
