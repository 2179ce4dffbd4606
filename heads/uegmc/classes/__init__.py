"""What the classes mean: descriptions, symbols and evolution paths."""
