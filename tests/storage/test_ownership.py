"""One owner for a folder, on a disk and on a local S3 server."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from crossfield.pipeline import ownership
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.ownership import TakenOver, owner_of, owning
from crossfield.pipeline.storage import Location

OWNER = """
import sys
from crossfield.pipeline.ownership import owning
from crossfield.pipeline.storage import Location

with owning(Location(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    root = Location.of(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")
    return root / "run"


def test_of_simultaneous_claims_at_most_one_holds_and_it_ends_with_its_block(folder):
    inside, most = [], []
    together = threading.Barrier(3)

    def claim(number):
        together.wait()
        with owning(folder):
            inside.append(number)
            time.sleep(0.1)
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(3) as pool:
        errors = [claimed.exception() for claimed in [pool.submit(claim, n) for n in range(3)]]
    assert all(error is None or "still running" in str(error) for error in errors)
    assert set(most) <= {1} and owner_of(folder) is None
    with owning(folder):
        assert str(os.getpid()) in owner_of(folder)


def test_a_killed_owners_claim_lapses(folder, monkeypatch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER, folder.uri], **pipes) as owner:
        owner.stdout.readline()
        with pytest.raises(UserError, match=f"process {owner.pid} "), owning(folder):
            pass
        owner.kill()
    lapse = ownership.LAPSE_SECONDS
    assert lapse < 60
    if not folder.is_local:
        assert owner_of(folder)
        monkeypatch.setattr(ownership, "LAPSE_SECONDS", 1)
        time.sleep(1.1)
    assert owner_of(folder) is None
    with owning(folder):
        # S3's times are whole seconds, so a new claim may already look one second old.
        monkeypatch.setattr(ownership, "LAPSE_SECONDS", lapse)
        assert str(os.getpid()) in owner_of(folder)


def test_a_claim_on_s3_is_renewed(bucket, monkeypatch):
    monkeypatch.setattr(ownership, "RENEW_SECONDS", 0.2)
    with owning(bucket / "run"):
        ((file, first),) = (bucket / "run/owner").entries()
        for _ in range(300):
            if file.info().mtime > first.mtime:
                return
            time.sleep(0.1)
    pytest.fail("It was never rewritten.")


def test_a_silent_owner_goes_on_unless_another_took_over(bucket, monkeypatch):
    monkeypatch.setattr(ownership, "LAPSE_SECONDS", 1)
    monkeypatch.setattr(ownership, "RENEW_SECONDS", 600)
    with owning(bucket / "run") as first:
        first.check()
        time.sleep(1.1)
        with owning(bucket / "run") as second:
            with pytest.raises(TakenOver):
                first.check()
            second.check()
