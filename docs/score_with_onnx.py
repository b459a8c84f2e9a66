"""Scores a CSV file that has a header, with an export, onnxruntime and pyarrow alone.

    python score_with_onnx.py EXPORT ROWS.csv

It follows "The encoding" in serving.md, for one label, and leaves out side files, parts of times,
sequences and vectors. Numbers must be written as in 1234.5, and multi-hot cells with their
separator, not as ['a', 'b'].
"""

import json
import math
import os
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
from pyarrow import csv, parquet

MISSING, UNSEEN = 0, 1
NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", r"\n", "?", "-")


def canonical(text):
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()
    if re.fullmatch(r"-?([1-9](\.\d+)?|0\.0+)[eE]\+(0?\d|1[0-4])", text):
        text = str(float(text))
    text = re.sub(r"^(-?(?:0|[1-9][0-9]*))\.0+$", r"\1", text)
    return text.lower() if text in ("True", "TRUE", "False", "FALSE") else text


def number(text):
    return math.nan if text.strip().lower() in NO_NUMBER else float(text)


def bucket(text):
    if math.isnan(x := number(text)):
        return ""
    return str(math.floor(math.log(x) ** 2 if x > 2 else max(x, -1000)))


def fnv1a(text):
    hashed = 0xCBF29CE484222325
    for byte in text.encode():
        hashed = (hashed ^ byte) * 0x100000001B3 % 2**64
    return hashed


def ids_of(texts, vocabulary, folder):
    if vocabulary["file"] is None:
        return [2 + fnv1a(text) % (vocabulary["size"] - 2) if text else MISSING for text in texts]
    values = parquet.ParquetFile(folder / vocabulary["file"]).read()["value"].to_pylist()
    known = {value: row for row, value in enumerate(values)}
    return [known.get(text, UNSEEN) if text else MISSING for text in texts]


def scaled(texts, scaler):
    x = np.array(list(map(number, texts)))
    if scaler["log"]:
        x = np.sign(x) * np.log1p(np.abs(x))
    elif scaler["quantiles"]:
        x = np.where(np.isnan(x), x, np.interp(x, *zip(*scaler["quantiles"], strict=True)))
    limit = math.inf if scaler["limit"] is None else scaler["limit"]
    return np.nan_to_num(((x - scaler["mean"]) / scaler["spread"]).clip(-limit, limit))


def encode(export, columns):
    """From lists of text by column name, to the graph's inputs."""
    folder = Path(export, "encoding")
    encoding, inputs = json.loads((folder / "encoding.json").read_bytes()), {}
    for name, column in encoding["raw"]["columns"].items():
        if missing := {*map(canonical, column.get("missing", ()))}:
            columns = columns | {
                name: ["" if canonical(t) in missing else t for t in columns[name]]
            }
    for field in encoding["fields"]:
        name, column = field["name"], encoding["raw"]["columns"][field["name"]]
        texts = columns[name]
        if column["role"] == "dense":
            texts = map(bucket, texts)
        elif column["role"] == "multi_hot":
            bags = [[v for v in text.split(column["separator"]) if v.strip()] for text in texts]
            inputs[f"lengths/{name}"] = np.array(list(map(len, bags)), np.int64)
            texts = [value for bag in bags for value in bag]
            if field["pooling"] == "weighted":
                pairs = [text.rpartition(":") for text in texts]
                inputs[f"weights/{name}"] = np.array([pair[2] for pair in pairs], np.float32)
                texts = [pair[0] for pair in pairs]
        ids = ids_of(map(canonical, texts), encoding["vocabularies"][field["vocabulary"]], folder)
        inputs[f"ids/{name}"] = np.array(ids, np.int64)
    for name in encoding["dense"]:
        inputs[f"dense/{name}"] = np.float32(scaled(columns[name], encoding["scalers"][name]))
    return inputs


def read_as_text(file):
    names = csv.open_csv(file).schema.names
    options = csv.ConvertOptions(column_types=dict.fromkeys(names, "string"))
    return csv.read_csv(file, convert_options=options).to_pydict()


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    export, file = sys.argv[1:]
    session = onnxruntime.InferenceSession(Path(export, "model.onnx"))
    (scores,) = session.run(["score"], encode(export, read_as_text(file)))
    print(*scores, sep="\n")
