"""`ck-tile report`: one file that says how right and how fast a device is."""
