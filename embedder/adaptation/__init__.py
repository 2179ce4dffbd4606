"""The methods of `--adapt`, as functions on pictures and arrays: posing objects, and learning a map."""
