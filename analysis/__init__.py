"""Answers to people: look-alikes and novelties."""
