"""Feature sets: the vectors that a backbone gives, and the recipe that made them."""
