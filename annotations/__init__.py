"""Labels in and out: sample tables, vocabularies and next-active-object files. No torch."""
