"""Files that start a cluster, and run one command on it."""
