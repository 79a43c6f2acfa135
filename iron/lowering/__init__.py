"""From a design graph to a physical design and its control programs.

`pipeline` puts the stages in order. `graph` holds the rewrites of a design that has no place yet, `fit` gives
everything a tile, a route and an address, and `control` makes the control code of a launch.
"""
