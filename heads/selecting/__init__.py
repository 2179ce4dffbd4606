"""The parts of `heads selection`: bins of a column, counts in the survey, and the figure."""
