"""Fine-tuning: a backbone and a linear head on its columns, trained together."""
