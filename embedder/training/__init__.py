"""What fine-tuning and distilling share: checkpoints, and training on several workers."""
