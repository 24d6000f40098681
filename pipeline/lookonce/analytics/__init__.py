"""Tracks, zones and lines."""
