"""Types to be folded into the catalogue."""

TYPES: dict[str, dict[str, str]] = {
    "block": {"crf": "rnnlab.nn.crf:CRF"},
    "data": {"tagged": "rnnlab.data.tagged:TaggedData"},
    "task": {"tagging": "rnnlab.tasks.tagging:Tagging"},
}
