"""What users are told: errors, log lines, progress and printed results."""
