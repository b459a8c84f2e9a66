"""Refuses a split whose yes-or-no label is the same in every row, unless chance explains that."""

import contextlib
from math import exp, lgamma

from crossfield.pipeline.data.manifest import EncodedTarget, Split, Tally
from crossfield.pipeline.data.prepare.inputs import PIECE_BYTES, Inputs
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.reader import read_piece
from crossfield.pipeline.data.raw.values import as_text
from crossfield.pipeline.errors import UserError

LEAST_CHANCE = 1e-4
MOST_ALIKE_ROWS = 100  # in a data set that has no row of the other class to tell the chance by
_PARTS: dict[str, tuple[Split, ...]] = {
    "the data set": ("train", "valid", "test"),
    "the training split": ("train",),
    "the test split": ("test",),
    "the validation split": ("valid",),
    "the validation and test splits": ("valid", "test"),
}


def check_classes(inputs: Inputs, target: EncodedTarget, tallies: dict[Split, Tally]) -> None:
    data, own = inputs.data, {s: tally.targets[target.column] for s, tally in tallies.items()}
    if target.kind != "click" or (data.is_user_item and own["train"].sum == own["train"].rows):
        return  # a log of positives alone is sound
    for part, splits in _PARTS.items():
        rows, positives = (sum(getattr(own[s], key) for s in splits) for key in ("rows", "sum"))
        if not rows or 0 < positives < rows:
            continue
        # The other rows, as they would be if their negatives were sampled like these.
        rate = {split: data.negative_rate if split == "train" else 1 for split in own}
        others = [split for split in own if split not in splits]
        yes = sum(own[s].sum for s in others)
        no = sum((own[s].rows - own[s].sum) * rate[splits[0]] / rate[s] for s in others)
        alike, unlike = (yes, no) if positives else (no, yes)
        if _chance(rows, alike, unlike) < LEAST_CHANCE if others else rows > MOST_ALIKE_ROWS:
            sign = "positive" if positives else "negative"
            found = f"{target.name} is {sign} in all {rows:,} rows of {part}"
            if others:
                found += f", but in only {alike / (alike + unlike):.1%} of the other rows"
            raise UserError(f"{found}.{_causes(inputs, target.name, splits[0], bool(others))}")


def _chance(rows: float, alike: float, unlike: float) -> float:
    """That so many rows, drawn from all, miss every one of the other class."""
    drawn = lgamma(rows + alike + 1) - lgamma(alike + 1)
    return exp(drawn - lgamma(rows + alike + unlike + 1) + lgamma(alike + unlike + 1))


def _causes(inputs: Inputs, name: str, split: Split, has_others: bool) -> str:
    data, label, causes = inputs.data, inputs.data.columns[name], ""
    if label.positive is not None or label.threshold is not None:
        rule = repr(label.positive) if label.threshold is None else f"{label.threshold:g} or more"
        place = 0 if split in inputs.files else -1
        file = inputs.files.get(split, inputs.files["train"])[place]
        with contextlib.suppress(UserError, LookupError, StopIteration):  # its cells are elsewhere
            piece = plan_pieces([file], data, PIECE_BYTES, keep=[name])[place]
            cells = next(read_piece(piece, data, lambda _: None))[f"keep/{name}"].drop_nulls()
            texts = sorted(as_text(cells).value_counts(sort=True).to_series().head(5))
            causes += f" {file} spells it {', '.join(map(repr, texts))}; only {rule} is positive."
    from_log = split not in inputs.files or (split == "train" and len(inputs.files) < 3)
    if has_others and from_log and data.split == "order":
        causes += " If the rows or files are sorted by the label, set data.split=random."
    return causes
