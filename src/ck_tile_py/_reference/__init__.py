"""The parts of `ck.reference` that validation uses too."""
