"""Describes a run: its model, features and scores, and which pairs of features it attends to."""

from collections import Counter
from itertools import islice
from typing import Any

from crossfield.pipeline.config.load import flatten
from crossfield.pipeline.config.schema import FEATURE_ROLES
from crossfield.pipeline.data.manifest import Dataset, Encoding
from crossfield.pipeline.metric_names import format_metrics
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.text_table import aligned, printable

ATTENTION_ROWS, BATCH_ROWS = 16_384, 512
SHOWN_PAIRS = 15
MAIN_SETTINGS = {"epochs", "batch_size", "optimizer", "tables", "init_from"}


def describe_run(run: Run) -> tuple[dict[str, Any], str]:
    from crossfield.pipeline.config.model import chosen_class, model_settings

    record, choice, result = run.record(), run.model_choice(), run.result()
    model = chosen_class(choice)
    scores = {split: (result or {}).get(split) for split in ("valid", "test")}
    encoding, train = Encoding.read(run.encoding), record.settings.train
    sizes = {field.name: field.size for field in encoding.fields}
    features = {
        name: {"role": encoding.raw.columns[name].role, "size": sizes.get(name)}
        for name in encoding.raw.named(*FEATURE_ROLES)
        if not encoding.raw.columns[name].beside
    }
    labels = {t.name: {"kind": t.kind, "given": t.given} for t in encoding.targets}
    training = flatten(train.model_dump(include=MAIN_SETTINGS, exclude_none=True))
    report: dict[str, Any] = {
        "run": str(run.folder),
        "model": record.settings.model.name,
        "settings": vars(model_settings(choice))
        | ({"attend": choice.attend} if choice.attend else {}),
        "train": training,
        "features": features,
        "labels": labels,
        "dataset": record.dataset,
        "finished": result is not None,
        **scores,
    }
    facts = [
        ["run", str(run.folder) + ("" if result else " (not finished)")],
        ["model", f"{report['model']}  {model.paper}"],
        ["settings", _assignments(report["settings"])],
        ["training", _assignments({key: value for key, value in training.items() if value})],
        ["labels", ", ".join(f"{printable(name)} ({own['kind']})" for name, own in labels.items())],
        ["data set", record.dataset],
        *([split, format_metrics(metrics)] for split, metrics in scores.items() if metrics),
    ]
    listed = [
        [printable(n), str(f["role"]), f"{f['size']:,}" if f["size"] else ""]
        for n, f in features.items()
    ]
    text = f"{aligned(facts)}\n\n{aligned([['feature', 'role', 'ids'], *listed], right=[2])}"
    if choice.attend or not hasattr(model, "pair_attention"):
        return report, text
    folder = Location(record.dataset)
    if not (folder / "manifest.json").exists():
        note = "Attention is measured on the data set, which is gone. Prepare it again."
        return report, f"{text}\n\n{note}"
    attention = report["attention"] = attended_pairs(run, Dataset.open(folder))
    pairs = attention["pairs"]
    rows = [
        [" × ".join(pair["fields"]), f"{pair['share']:.1%}", f"{pair['share'] * len(pairs):.2f}"]
        for pair in pairs[:SHOWN_PAIRS]
    ]
    heading = (
        f"Mean attention over {attention['rows']:,} {attention['split']} rows, "
        f"for {len(rows)} of {len(pairs)} pairs:"
    )
    table = aligned([["pair", "share", "times an even share"], *rows])
    return report, f"{text}\n\n{heading}\n{table}"


def _assignments(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def attended_pairs(run: Run, dataset: Dataset) -> dict[str, Any]:
    """Each pair's mean share of the attention on the first validation rows, largest first."""
    from crossfield.pipeline.data.loader import Loader
    from crossfield.pipeline.serving.scorer import Scorer

    scorer = Scorer(run)
    model: Any = scorer.model
    loader = Loader(dataset, split := "valid" if dataset.rows("valid") else "train", 0, 1)
    totals: Counter[tuple[str, str]] = Counter()
    rows = 0
    for batch in islice(loader.in_order(BATCH_ROWS), ATTENTION_ROWS // BATCH_ROWS):
        shares = model.pair_attention(scorer.inputs(batch))
        totals.update({fields: share.sum().item() for fields, share in shares.items()})
        rows += len(batch)
    pairs = [{"fields": list(pair), "share": total / rows} for pair, total in totals.most_common()]
    return {"split": split, "rows": rows, "pairs": pairs}
