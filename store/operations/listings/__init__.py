"""Taking a listing of objects into a store, so that only what has changed in it has an effect."""
