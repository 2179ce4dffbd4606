"""Declaring the options of functions and commands, and reading their values."""
