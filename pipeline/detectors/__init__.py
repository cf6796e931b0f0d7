"""Object and hand detectors behind one interface."""
