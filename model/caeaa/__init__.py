"""CA-EAA, on TempAgg."""
