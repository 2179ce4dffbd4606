"""Where work runs: a quiet local Ray and a pool of workers."""
