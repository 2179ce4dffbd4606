"""Reading catalogues, in the many forms in which astronomers save them."""
