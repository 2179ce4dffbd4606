"""The steps of `embed distil`: preparing lessons, training a student on them, and assessing it."""
