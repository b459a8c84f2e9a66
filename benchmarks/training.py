"""DeepFM's training speed from Parquet, beside stock TorchRec at the same precision."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.common import DEEPFM, PEER_ENVIRONMENT, crossfield, data_parser, raw_rows

PEER = Path(__file__).parent / "peers" / "stock_torchrec.py"


def main() -> None:
    parser = data_parser(__doc__, rows=1_000_000)
    parser.add_argument("--gpu", action="store_true", help="time both sides on one GPU")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--set", nargs="+", default=[], help="as in train.compile=true")
    options = parser.parse_args()
    device = "cuda" if options.gpu else "cpu"

    rates = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        job = ["train", "criteo", f"data.path={raw_rows(options, Path(folder))}", *DEEPFM]
        job += [f"workdir={folder}", f"train.device={device}", "train.workers=1"]
        job += ["tracking.enabled=false", f"train.precision={options.precision}", *options.set]
        for _ in range(options.repeats):  # in turns, so that both meet the same machine
            peer = [
                sys.executable,
                "-P",
                PEER,
                "cuda:0" if options.gpu else "cpu",
                options.precision,
            ]
            printed = subprocess.run(
                peer, check=True, capture_output=True, env=os.environ | PEER_ENVIRONMENT
            ).stdout
            for name, rate in json.loads(printed.splitlines()[-1]).items():
                rates[name].append(rate)
            rates["crossfield"].append(crossfield(*job)["train_rows_per_s"])

    median = {name: statistics.median(values) for name, values in rates.items()}
    result = {
        "synthetic": not options.data,
        "device": device,
        "precision": options.precision,
        "rows_per_s": {name: round(rate) for name, rate in median.items()},
        "times_stock": round(median["crossfield"] / median["stock"], 2),
        "share_of_ceiling": round(median["crossfield"] / median["ceiling"], 2),
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
