"""NAOGAT."""
