"""Features and boxes in other programs' formats."""
