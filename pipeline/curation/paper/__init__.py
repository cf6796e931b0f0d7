"""The NAOGAT paper's method: a cascade of detections on the last observed frame."""
