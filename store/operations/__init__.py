"""What can be done to a whole store: checking, labelling and relocating it."""
