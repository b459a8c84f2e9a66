"""DeepFM's training speed from Parquet, beside stock TorchRec."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.common import DEEPFM, crossfield, data_parser, raw_rows

PEER = Path(__file__).parent / "peers" / "stock_torchrec.py"


def main() -> None:
    parser = data_parser(__doc__, rows=1_000_000)
    parser.add_argument("--gpu", action="store_true", help="time both sides on one GPU")
    parser.add_argument("--peer", type=Path, default=PEER, help="prints stock and ceiling as JSON")
    options = parser.parse_args()
    device = "cuda" if options.gpu else "cpu"

    rates = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        job = ["train", "criteo", f"data.path={raw_rows(options, Path(folder))}", *DEEPFM]
        job += [f"workdir={folder}", f"train.device={device}", "train.workers=1"]
        job += ["tracking.enabled=false"]
        for _ in range(options.repeats):  # in turns, so that both meet the same machine
            peer = [sys.executable, "-P", options.peer, *["cuda:0"] * options.gpu]
            printed = subprocess.run(peer, check=True, capture_output=True).stdout
            for name, rate in json.loads(printed.splitlines()[-1]).items():
                rates[name].append(rate)
            default = crossfield(*job)
            rates["crossfield"].append(default["train_rows_per_s"])
            rates["fp32"].append(crossfield(*job, "train.precision=fp32")["train_rows_per_s"])

    median = {name: statistics.median(values) for name, values in rates.items()}
    result = {
        "synthetic": not options.data,
        "device": device,
        "precision": default["precision"],
        "rows_per_s": {name: round(rate) for name, rate in median.items()},
        "times_stock": round(median["crossfield"] / median["stock"], 2),
        "times_stock_in_fp32": round(median["fp32"] / median["stock"], 2),
        "share_of_ceiling": round(median["crossfield"] / median["ceiling"], 2),
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
