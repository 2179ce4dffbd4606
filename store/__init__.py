"""What is kept: objects, labels, splits, recipes, features and exports."""
