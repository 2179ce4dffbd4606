"""Dropping parts of a store, merging stores, and exchanging splits."""
