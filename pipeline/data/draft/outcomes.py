"""Which columns give a label away, or are known only once it is."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from crossfield.pipeline.data.draft.profile import Profile
from crossfield.pipeline.data.leaks import (
    DECISIVE_AUC,
    Classes,
    auc_of_ids,
    auc_of_numbers,
    implies_positive,
)
from crossfield.pipeline.data.raw.numbers import MISSING, NO, YES

_STRONG_AUC = 0.95
_OUTCOME = re.compile(
    r"(is)?(click|(dis|un)?like|follow|comment|forward|hate|share|view|stay|dwell|play|watch|read"
    r"|listen|finish|complete|skip|skipp|purchase|buy|cart|convert|install|favou?rite|collect|save"
    r"|enter|reply|retweet|refund|attribute|review)(e?d)?"
    r"|bought|paid|ordered|booked|booking|conversion|sale|revenue|gmv|rating|stars|helpful|watching"
    r"|(play|watch|dwell|stay)time"
)
_MEASURE = re.compile(
    r"is|has|was|did|long|add|added|to|profile|page|video|flag|bool|text|amount|value|usd"
    r"|times?|duration|ms|s|secs?|seconds|minutes|ratio|pct|percent|progress|depth"
)
_PAST = re.compile(
    r"prev(ious)?(ly)?|prior|past|last|recent|before|already|ever|hist(ory|orical)?|since|lifetime"
    r"|total|cum|avg|average|mean|rate|count|cnt|num|n|seq|\d+[dhwm]?|\d*days?|user|item|author"
)


def why_leak(
    column: Profile, labels: Mapping[str, Classes | None], keys: Sequence[Profile]
) -> str | None:
    """`keys` are the user and the item, whose own attributes are known beforehand."""
    if not column.is_plain or column.distinct == 0:
        return None
    present, best = _is_present(column), 0.5
    for name, classes in labels.items():
        if classes is None:
            continue
        if implies_positive(present[classes.rows], classes.positive):
            return f"it is set almost only where {name} is positive"
        best = max(best, auc_of_ids(column.ids[classes.rows], classes.positive))
        numbers = None if column.numbers is None else column.numbers.to_numpy()[classes.rows]
        if numbers is not None:
            best = max(best, auc_of_numbers(numbers, classes.positive))
        if best >= DECISIVE_AUC:
            return f"it alone nearly decides {name} (AUC {best:.3f})"
        if numbers is not None and best >= _STRONG_AUC and _cuts_positives(numbers, classes):
            return f"its large values occur only where {name} is positive (AUC {best:.3f})"
    others = [word for word in column.words if not _OUTCOME.fullmatch(word)]
    if len(others) == len(column.words) or any(map(_PAST.fullmatch, others)):
        return None
    is_flag = column.filled.str.to_lowercase().is_in(YES + NO).all()
    is_often_zero = is_flag or (column.numbers is not None and present.mean() < 0.9)
    is_related = best > 0.55 or (column.numbers is None and bool(keys))  # such as a review's text
    is_measured = is_related and all(map(_MEASURE.fullmatch, others))
    if (is_often_zero or is_measured) and not any(column.belongs_to(k, present) for k in keys):
        return "it looks like a response, known only afterwards"
    return None


def _cuts_positives(numbers: np.ndarray, classes: Classes) -> bool:
    """As a time played does, for a label that is set from some time played upwards."""
    numbers = np.nan_to_num(numbers, nan=-np.inf)
    return implies_positive(numbers > np.median(numbers[classes.positive]), classes.positive)


def _is_present(column: Profile) -> np.ndarray:
    """Neither missing, zero nor a no."""
    if column.numbers is not None:
        return (~column.numbers.is_in([0.0, -1.0])).fill_null(False).to_numpy()
    absent = column.text.str.to_lowercase().is_in([*MISSING, *NO, "nat"])
    return (~absent).fill_null(False).to_numpy()
