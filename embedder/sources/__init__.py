"""What a dataset holds: its objects, and where their pixels are."""
