"""Tells ids from amounts, among columns of whole numbers."""

import re

import numpy as np

from crossfield.pipeline.data.draft.profile import Profile
from crossfield.pipeline.data.leaks import Classes, auc_of_numbers

# Two kinds of name settle it: a price recurs with its item, and has that item's effect on the label
# just as the item's id has, and ids that were handed out over time have a trend.
_ID = re.compile(r"(u|i|g|uu|user|item|movie|visitor|session|video|ad)?id|code|zip(code)?|hash|sku")
_AMOUNT = re.compile(
    r"age|price|cost|amount|count|cnt|total|duration|length|len|width|height|score|income|salary"
    r"|qty|quantity|ms|secs?|seconds|minutes|hours|days|weeks|months|years|cents|views|clicks|num"
)
_CODE = re.compile(  # only breaks a tie
    r"idx|index|key|postcode|user|item|movie|product|brand|category|cat|type|class|occupation|site"
    r"|app|ad|campaign|advertiser|slot|publisher|device|city|region|country|store|shop|customer"
    r"|session|weekday|hour"
)


def is_named_id(column: Profile) -> bool:
    return column.name.endswith(":token") or bool(_ID.fullmatch(_last_word(column)))


def is_named_amount(column: Profile) -> bool:
    return bool(_AMOUNT.fullmatch(_last_word(column))) or column.words[:1] in (["n"], ["num"])


def are_ids(column: Profile, classes: Classes | None) -> bool:
    assert column.numbers is not None
    if is_named_id(column) or is_named_amount(column):
        return is_named_id(column)
    numbers = column.numbers.to_numpy()
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if np.median(np.abs(values)) >= 1e9:
        return True
    is_code = bool(_CODE.fullmatch(_last_word(column)) or re.fullmatch(r"[Cc]\d+", column.name))
    if len(values) < 4 or values[0] < -1:
        return is_code
    gaps = np.diff(values)
    is_packed, is_flat = np.median(gaps[: len(gaps) // 2]) <= 2, _is_flat(values)
    if not (is_packed or is_flat):  # amounts thin out, even those that recur with an item
        return is_code
    step = np.gcd.reduce(np.minimum(gaps, 2**62).astype(np.int64))
    commonest = values[np.argsort(-counts, kind="stable")[:20]]
    if len(values) > 40 and (commonest % (5 * step) == 0).mean() >= 0.7:  # people round amounts
        return False
    if classes is not None:
        known = ~np.isnan(labelled := numbers[classes.rows])
        if _have_own_effects(labelled[known], classes.positive[known]):
            return True
        if _have_a_trend(labelled[known], classes.positive[known]):
            return False
    recur_far_apart = (counts > 1).mean() > 0.02 + 3 * step / np.median(gaps)
    if recur_far_apart or _have_own_frequencies(counts):
        return True
    if is_code or column.name.endswith(":float"):
        return is_code
    if column.numbers.has_nulls() or not _is_flat(np.repeat(values, counts)):
        return False
    may_be_percent = values[-1] <= 100 and classes is not None and column.words[:1] != ["column"]
    return bool(np.ptp(values) > 1e5 or (is_packed and values[0] <= 1 and not may_be_percent))


def _last_word(column: Profile) -> str:
    return next((word for word in reversed(column.words) if not word[0].isdigit()), "")


def _is_flat(ordered: np.ndarray) -> bool:
    """Kolmogorov's distance from an even spread."""
    shares = (ordered - ordered[0]) / np.ptp(ordered)
    distance = np.abs(shares - np.linspace(0, 1, len(ordered))).max()
    return bool(distance < 0.1 + 1.2 / len(ordered) ** 0.5)


def _have_own_effects(numbers: np.ndarray, positive: np.ndarray) -> bool:
    """Whether the rates of neighbouring values differ, and about as much as any two do."""
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    hits, recurring = np.bincount(places, positive), np.flatnonzero(counts >= 4)
    near, far = (
        _chi_squares(hits[order], counts[order])
        for order in (recurring, np.random.default_rng(0).permutation(recurring))
    )
    if min(len(near), len(far)) < 8:
        return False
    excess = np.minimum(near, 9).mean() - 1  # one special value, such as 0, proves nothing
    return bool(excess > 0.2 + 5 / len(near) ** 0.5 and near.mean() - 1 > (far.mean() - 1) / 3)


def _chi_squares(hits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of each value against the next. Their mean is 1 where the two have the same rate."""
    rows = counts[1:] + counts[:-1]
    rate = (hits[1:] + hits[:-1]) / rows
    noise = rate * (1 - rate) * rows / (rows - 1) * (1 / counts[1:] + 1 / counts[:-1])
    return np.diff(hits / counts)[noise > 0] ** 2 / noise[noise > 0]


def _have_a_trend(numbers: np.ndarray, positive: np.ndarray) -> bool:
    if not (fewest := min(positive.sum(), (~positive).sum())):
        return False
    return auc_of_numbers(numbers, positive) > 0.52 + 1.2 / fewest**0.5


def _have_own_frequencies(counts: np.ndarray) -> bool:
    """Whether most values are far commoner or rarer than their two neighbours."""
    before, own, after = counts[:-2], counts[1:-1], counts[2:]
    if (common := before + own + after >= 15).sum() < 8:
        return False
    bumps = np.abs(np.log(own / np.sqrt(before * after)))[common]
    noise = np.sqrt(1 / own + 0.25 / before + 0.25 / after)[common]
    return bool(np.median(bumps) > 0.35 and np.median(bumps / noise) > 1.3)
