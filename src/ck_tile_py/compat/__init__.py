"""The Python modules of AMD's CK Tile Dispatcher, under their own names, over our kernels.

`python -m ck_tile_py.compat script.py` runs a script that imports them by their bare names.
docs/migrating.md lists the differences.
"""

from ._execution import SubstitutionWarning

__all__ = ["SubstitutionWarning"]
