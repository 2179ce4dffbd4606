"""Training and scoring the estimators of uncertainty, and their baselines."""
