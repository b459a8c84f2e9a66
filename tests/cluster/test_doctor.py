"""On GPUs where there are some, and else on two CPU workers."""

import json
import subprocess
import sys

from crossfield.jobs.inspection import proof


def test_every_way_to_train_agrees_with_one_cpu_worker():
    command = [sys.executable, "-m", "crossfield", "doctor", "--deep", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    checks = json.loads(done.stdout)["checks"]
    kinds = [check["name"].split()[0] for check in checks if check["ok"]]
    assert kinds.count("sharding") == 4 and {"precision", "resume"} <= {*kinds}


def test_a_check_fails_on_another_loss_or_an_error():
    found = {"workers": 2, "device": "cpu", "tables": [], "train_rows_per_s": 1, "loader_wait": 0}
    wrong = found | {"test": {"logloss": 0.51}}
    for outcome in (wrong, RuntimeError("no kernel")):
        assert not proof._check("name", outcome, {"test": {"logloss": 0.5}}, proof.ROUNDED)["ok"]
