"""Small sets with a known rule behind them, for runs that name no file."""

import math
from datetime import datetime, timedelta
from random import Random  # whose `random` gives the same numbers in every release of Python

_PRAISE = ("good", "great", "lovely", "clever", "moving", "gripping", "charming", "superb")
_BLAME = ("bad", "dull", "clumsy", "tedious", "shallow", "awful", "bland", "tiresome")
_PARTS = ("plot", "acting", "music", "ending", "script", "pace")
_ADVERBS = ("", "", "very ", "rather ", "quite ", "really ")
_STEMS = "book plan report ship train paint guard mark record can"


def clicks(rows: int = 8000, fields: int = 12, choices: int = 200) -> str:
    """LIBSVM text: one common or rare key for each field, and the sign of a noisy linear score."""
    random = Random(0).random
    weights = [2 * random() - 1 for _ in range(fields * choices + 1)]
    lines = []
    for _ in range(rows):
        keys = [field * choices + int(choices ** random()) for field in range(fields)]
        score = sum(weights[key] for key in keys) + random() - 0.5
        lines.append(f"{1 if score > 0 else -1} {' '.join(f'{key}:1' for key in keys)}\n")
    return "".join(lines)


def reviews(rows: int = 2000) -> list[tuple[str, str]]:
    """Distinct sentences whose label depends on order: `not` turns a verdict round, and the one
    after `but` counts. One word in five has a letter doubled."""
    random = Random(0).random

    def pick(words: tuple[str, ...]) -> str:
        word = words[int(random() * len(words))]
        at = int(random() * len(word.strip()))
        return word[: at + 1] + word[at:] if random() < 0.2 else word

    def verdict(good: bool) -> str:
        negated = random() < 0.4
        quality = pick(_PRAISE if good != negated else _BLAME)
        return f"the {pick(_PARTS)} is {'not ' * negated}{pick(_ADVERBS)}{quality}"

    labels: dict[str, str] = {}
    while len(labels) < rows:
        good = random() < 0.5
        opening = f"{verdict(not good)} but " if random() < 0.7 else ""
        labels[opening + verdict(good)] = "positive" if good else "negative"
    return list(labels.items())


def numbers_in_words(count: int = 3000) -> list[tuple[str, str]]:
    """Distinct pairs such as `two thousand sixteen` and `2 0 1 6`."""
    small = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    small += "fifteen sixteen seventeen eighteen nineteen"
    tens = "twenty thirty forty fifty sixty seventy eighty ninety"

    def spell(number: int) -> list[str]:
        for unit, name in ((1000, "thousand"), (100, "hundred")):
            if number >= unit:
                return [*spell(number // unit), name, *spell(number % unit)]
        if number >= 20:
            return [tens.split()[number // 10 - 2], *spell(number % 10)]
        return [small.split()[number - 1]] if number else []

    random = Random(0).random
    numbers: dict[str, str] = {}
    while len(numbers) < count:
        number = int(10 ** (6 * random()))
        numbers[" ".join(spell(number))] = " ".join(str(number))
    return list(numbers.items())


def chunks(sentences: int = 1500) -> str:
    """CoNLL columns: word, part of speech and chunk. The same words serve as nouns and as verbs,
    and names are made up, so only context and spelling tell a word's chunk."""
    random = Random(0).random

    def pick(words: str) -> str:
        return words.split()[int(random() * len(words.split()))]

    def name() -> str:
        return "".join(pick("ka lo mi ru ben dor sha ti vel an") for _ in range(3)).title()

    def noun_phrase() -> list[str]:
        if random() < 0.3:
            return [f"{name()} NNP B-NP", f"{name()} NNP I-NP"][: 1 + (random() < 0.5)]
        adjective = [f"{pick('old new long light open')} JJ I-NP"] * (random() < 0.4)
        return [f"{pick('the a every')} DT B-NP", *adjective, f"{pick(_STEMS)} NN I-NP"]

    lines = []
    for _ in range(sentences):
        lines += noun_phrase()
        if random() < 0.5:
            lines += [f"{pick('will may can')} MD B-VP", f"{pick(_STEMS + ' light open')} VB I-VP"]
        else:
            lines += [f"{pick(_STEMS)}s VBZ B-VP"]
        lines += noun_phrase()
        while random() < 0.4:
            lines += [f"{pick('in near with')} IN B-PP", *noun_phrase()]
        lines += [". . O", ""]
    return "\n".join(lines) + "\n"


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
