"""Finding the object while the action happens, and following it back to the last observed frame."""
