"""Running work on a pool of workers, on this machine or a Ray cluster, and launching such clusters."""
