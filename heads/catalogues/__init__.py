"""What goes with a published catalogue: its columns' meanings, its provenance, its methods and its bundle."""
