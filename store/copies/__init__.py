"""Finding near copies: pictures that were flipped, resized or recompressed, and nearly equal vectors."""
