"""The folder in which a head is saved."""
