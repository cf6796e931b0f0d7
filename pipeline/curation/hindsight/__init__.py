"""Finding the object while the action happens, and following it to the last observed frame."""
