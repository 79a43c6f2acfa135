"""Fitting a graph onto the array: tiles, DMA channels, routes, locks and addresses."""
