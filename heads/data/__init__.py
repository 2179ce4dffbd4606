"""The objects that a head learns from or is applied to, with their targets and features."""
