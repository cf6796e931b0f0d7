"""The demo's generated data set, and its pictures."""
