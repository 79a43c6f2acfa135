"""The compiler's own back end for AIE2 and AIE2P: a core's program in, its scheduled and encoded bytes out.

`core.compile_core` is the way in. Each function goes through `selection`, `allocation` and `scheduling`, and `writer`
and `layout` then make its bytes. All that differs by generation is in `target` and in one vector selector each.
"""
