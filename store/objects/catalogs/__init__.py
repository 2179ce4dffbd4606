"""Reading catalogues as astronomers save them."""
