"""Taking in labels and grades, combining grades, and the history of their edits."""
