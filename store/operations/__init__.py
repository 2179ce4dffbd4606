"""Operations on a whole store: checking, labelling and relocating it, and reading vectors to import."""
