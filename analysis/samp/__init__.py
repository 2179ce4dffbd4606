"""Exchanging lists of objects with TOPCAT, Aladin and other programs, over SAMP."""
