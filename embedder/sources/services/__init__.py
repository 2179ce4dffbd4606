"""Datasets whose images a service cuts out at the positions of a catalogue."""
