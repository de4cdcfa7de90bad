"""Types to be folded into the catalogue."""

TYPES: dict[str, dict[str, str]] = {"block": {}, "data": {}, "task": {}, "scheduler": {}}
