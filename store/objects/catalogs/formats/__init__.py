"""Loading a table from each kind of file, with its columns as they were saved."""
