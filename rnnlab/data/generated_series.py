"""Series with a known rule behind them, for runs that name no file."""

import math
from datetime import datetime, timedelta
from random import Random


def demand(hours: int = 2016) -> dict[str, list[str]]:
    """Columns of hourly values: a daily and a weekly wave on a wandering level, with noise."""
    random = Random(0).random
    columns = {"date": [str(datetime(2024, 1, 1) + timedelta(hours=n)) for n in range(hours)]}
    for name, size, peak in (("north", 120, 8), ("south", 45, 13), ("west", 800, 19)):
        level, columns[name] = 1.0, []
        for hour in range(hours):
            level += 0.01 * (random() - 0.5)
            daily = 0.15 * math.exp(1.5 * math.cos((hour - peak) * math.tau / 24))
            weekly = 0.1 * math.sin(hour * math.tau / 168)
            columns[name].append(f"{size * (level + daily + weekly + 0.1 * random()):.2f}")
    return columns
