"""Looking at labels and runs: the audit, and pages that open from disk."""
