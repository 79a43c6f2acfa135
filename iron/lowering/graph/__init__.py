"""Rewrites of the design graph, made before anything has a place on the array."""
