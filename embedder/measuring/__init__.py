"""Plain measurements of an object: its fluxes, colours, size and shape."""
