"""What `crossfield inspect` says about a data set: a result for JSON, and the same as text."""

from typing import Any

import polars as pl

from crossfield.pipeline.config.schema import Column, Schema
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import (
    MISSING_ID,
    SPLITS,
    UNSEEN_ID,
    Dataset,
    EncodedTarget,
    Split,
    Tally,
    is_prepared,
)
from crossfield.pipeline.data.raw.canonical import canonical_frame
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.storage import Location
from crossfield.pipeline.text_table import aligned

LISTED_VALUES = 20
_MEAN_NAMES = {"click": "positive_rate", "amount": "mean_amount", "rating": "mean_rating"}


def find_dataset(reference: str, workdir: str) -> Dataset | None:
    """From its folder, or its name under `workdir`."""
    for folder in (Location.of(reference), Location.of(workdir) / "datasets" / reference):
        if is_prepared(folder):
            return Dataset.open(folder)
        if (folder / "scratch").exists():
            raise UserError(f"{folder} is unfinished. Run its `prepare` command again.")
    return None


def describe_dataset(dataset: Dataset) -> tuple[dict[str, Any], str]:
    encoding, raw = dataset.encoding, dataset.encoding.raw
    rows = {split: dataset.rows(split) for split in SPLITS}
    tallies = {split: dataset.manifest.tallies[split] for split in SPLITS if rows[split]}
    targets = {target.name: _describe_target(target, tallies) for target in encoding.targets}
    first = encoding.targets[0]
    means = {_MEAN_NAMES[first.kind]: targets[first.name]["mean"]}
    labels = {"targets": targets} if len(targets) > 1 else means
    if len(targets) > 1:
        means = {name: target["mean"] for name, target in targets.items()}
    sizes = {field.name: field.size for field in encoding.fields}
    features: dict[str, Any] = {
        name: {"role": column.role, "size": sizes.get(name), **_rates(name, tallies)}
        for name, column in raw.columns.items()
        if name in tallies["train"].values
    }
    result = {
        "dataset": str(dataset.folder),
        "rows": rows,
        **labels,
        "negative_rate": encoding.negative_rate,
        "rejected_rows": dataset.manifest.rejected_rows,
        "features": features,
        "notes": dataset.manifest.notes,
    }
    splits = _table(
        ["split", "rows", *(name if name in targets else name.replace("_", " ") for name in means)],
        *(
            [
                s,
                f"{rows[s]:,}",
                *(f"{mean[s]:.4f}" if s in mean else "-" for mean in means.values()),
            ]
            for s in SPLITS
        ),
    )
    kinds = [(kind, split) for kind in ("missing", "unseen") for split in tallies]
    by_feature = _table(
        ["feature", "role", "ids", *(kind for kind, _ in kinds)],
        ["", "", "", *(split for _, split in kinds)],
        *(
            [name, f["role"], f"{f['size']:,}" if f["size"] else "-"]
            + [f"{f[kind][split]:.2%}" for kind, split in kinds]
            for name, f in features.items()
        ),
    )
    notes = list(dataset.manifest.notes)
    if encoding.negative_rate < 1:
        notes.append(f"The training split keeps {encoding.negative_rate:g} of its negatives.")
    return result, "\n\n".join([f"Data set {dataset.folder}", splits, by_feature, *notes])


def look_up(
    encoding: Location, feature: str, values: list[str], ids: list[int]
) -> tuple[dict[str, Any], str]:
    """The id and training count of each raw value, and the value of each id."""
    encoder = Encoder.open(encoding)
    sizes = {field.name: field.size for field in encoder.encoding.fields}
    if feature not in sizes:
        raise UserError(f"{feature} has no vocabulary. {suggestion(feature, sizes)}")
    if any(not 0 <= id_ < sizes[feature] for id_ in ids):
        raise UserError(f"The ids of {feature} run from 0 to {sizes[feature] - 1}.")
    vocabulary = encoder.vocabulary(feature).select("value", "count").with_row_index("id")
    if not values and not ids:
        ids = vocabulary.drop_nulls().sort(-pl.col("count"), "id")["id"][:LISTED_VALUES].to_list()
    entries = vocabulary[[*_ids_of(encoder, feature, values), *ids]].to_dicts()
    for entry, value in zip(entries, values, strict=False):
        entry["value"] = value
    reserved = {MISSING_ID: "missing", UNSEEN_ID: "unseen"}
    lines = _table(
        ["value", "id", "count"],
        *(
            [
                "" if entry["value"] is None else repr(entry["value"]),
                str(entry["id"]),
                reserved.get(entry["id"]) or (f"{entry['count']:,}" if entry["count"] else "-"),
            ]
            for entry in entries
        ),
    )
    result = {"feature": feature, "size": sizes[feature], "values": entries}
    return result, f"{feature} has {sizes[feature]:,} ids.\n\n{lines}"


def _ids_of(encoder: Encoder, feature: str, values: list[str]) -> list[int]:
    """Of values as they are spelt in a raw file."""
    is_number = feature in encoder.encoding.dense
    schema = Schema(columns={feature: Column(role="dense" if is_number else "categorical")})
    frame = pl.DataFrame({feature: values}, {feature: pl.String})
    return encoder.ids(feature, canonical_frame(frame, schema, need_label=False)[feature]).tolist()


def _describe_target(target: EncodedTarget, tallies: dict[Split, Tally]) -> dict[str, Any]:
    own = {split: tally.targets[target.column] for split, tally in tallies.items()}
    return {
        "kind": target.kind,
        "given": target.given,
        "rows": {split: tally.rows for split, tally in own.items()},
        "mean": {split: tally.sum / tally.rows for split, tally in own.items() if tally.rows},
    }


def _rates(name: str, tallies: dict[Split, Tally]) -> dict[str, dict[Split, float]]:
    return {
        "missing": {split: t.missing[name] / t.values[name] for split, t in tallies.items()},
        "unseen": {split: t.unseen[name] / t.values[name] for split, t in tallies.items()},
    }


def _table(*rows: list[str]) -> str:
    return aligned(rows, right=range(1, len(rows[0])))
