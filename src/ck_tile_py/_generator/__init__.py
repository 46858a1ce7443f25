"""Turns kernel configs into names, sources, commands and rows.

The build runs this package before anything is compiled, so it imports only the standard library,
and nothing else of ck_tile_py.
"""
