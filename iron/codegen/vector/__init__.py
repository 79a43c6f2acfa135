"""The vectoriser: tile arithmetic as loops of vector instructions, for any back end."""
