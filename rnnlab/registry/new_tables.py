"""Types to be folded into the catalogue."""

TYPES: dict[str, dict[str, str]] = {
    "block": {
        "pool": "rnnlab.nn.pooling:Pool",
        "patches": "rnnlab.nn.series:Patches",
        "normalized_sequential": "rnnlab.nn.series:NormalizedSequential",
    },
    "data": {
        "classification": "rnnlab.data.classification:ClassificationData",
        "forecasting": "rnnlab.data.forecasting:ForecastingData",
    },
    "task": {
        "classification": "rnnlab.tasks.classification:Classification",
        "forecasting": "rnnlab.tasks.forecasting:Forecasting",
    },
}
