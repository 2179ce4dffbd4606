"""The members of an ensemble: those that are fitted for it, and fine-tuned heads that vote as they are."""
