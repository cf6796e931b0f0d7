"""Reading what format 1 wrote, without changing it. `upgrade.py` has the step that a store takes on its first write."""

from typing import Any

import msgspec

from naopipe.annotations.samples import SampleTable


def read_table(fields: dict[str, Any]) -> SampleTable:
    """A sample table of format 1, which left a data set's rules to be told from its name."""
    name = fields["dataset"]
    rules = {
        "has_objects": bool(fields.get("video_sizes")),
        "needs_curation": name == "ek100",
        "named_in_keys": name != "ek100",
        "objective": "recall" if name.startswith("ek100") else "accuracy",
        "submission_version": "0.1" if name.startswith("ek55") else "0.2",
    }
    return msgspec.convert(fields | rules, SampleTable)
