"""Next-active-object boxes for EPIC-KITCHENS-100."""
