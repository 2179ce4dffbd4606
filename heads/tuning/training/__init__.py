"""The training loop of a fine-tuning, on one worker or on several."""
