"""Writing to a local S3 server."""

import threading

import boto3
import numpy as np
import polars as pl
import pytest
from botocore.client import BaseClient
from botocore.exceptions import EndpointConnectionError

from crossfield.pipeline import s3_upload
from crossfield.pipeline.serving.scores_file import write_scores

PART = 1000


@pytest.fixture
def calls(bucket, monkeypatch):
    """Makes parts small, and gives boto3's requests. `calls.before` sees each first."""

    class Calls(list):
        def before(self, operation, arguments):
            pass

    made, call = Calls(), BaseClient._make_api_call

    def recorded(client, operation, arguments):
        made.append((operation, arguments))
        made.before(operation, arguments)
        return call(client, operation, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", recorded)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)
    monkeypatch.setattr(s3_upload, "FIRST_PART_BYTES", PART)
    return made


def unfinished_uploads(bucket):
    return boto3.client("s3").list_multipart_uploads(Bucket=bucket.name).get("Uploads", [])


def test_the_parts_that_s3_allows_hold_its_largest_object():
    sizes = [s3_upload.FIRST_PART_BYTES << n // s3_upload.PARTS_OF_ONE_SIZE for n in range(10_000)]
    assert sum(sizes) > 5 << 40 and min(sizes) >= 5 << 20 and max(sizes) <= 5 << 30


@pytest.mark.parametrize(
    ("size", "parts"), [(0, []), (PART, []), (8 * PART, [PART, PART, 2 * PART, 2 * PART, 2 * PART])]
)
def test_an_object_goes_up_in_growing_parts(bucket, calls, monkeypatch, size, parts):
    monkeypatch.setattr(s3_upload, "PARTS_OF_ONE_SIZE", 2)
    content = np.random.default_rng(0).bytes(size)
    with (bucket / "file").open_write() as stream:
        stream.write(content[:7])
        stream.write(content[7:])
    sent = sorted((a["PartNumber"], len(a["Body"])) for op, a in calls if op == "UploadPart")
    assert [length for _, length in sent] == parts
    assert (bucket / "file").read_bytes() == content


def test_a_slow_server_holds_the_writer_back(bucket, calls):
    answering, written = threading.Event(), []
    calls.before = lambda operation, _: operation == "UploadPart" and answering.wait()

    def write():
        with (bucket / "file").open_write() as stream:
            for number in range(12):
                written.append(stream.write(bytes([number]) * PART))

    writer = threading.Thread(target=write)
    writer.start()
    writer.join(timeout=1)
    accepted = len(written)
    answering.set()
    writer.join()
    assert accepted <= s3_upload.PARTS_IN_FLIGHT + 1
    assert (bucket / "file").info().size == 12 * PART


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_upload_leaves_the_earlier_object(bucket, calls, failure):
    def drop_a_part(operation, arguments):
        if failure is OSError and arguments.get("PartNumber") == 2:
            raise EndpointConnectionError(endpoint_url="the server")

    (bucket / "file").write_bytes(b"earlier")
    calls.before = drop_a_part
    with pytest.raises(failure), (bucket / "file").replacing() as stream:
        stream.write(bytes(3 * PART))
        if failure is KeyboardInterrupt:
            raise KeyboardInterrupt
    assert (bucket / "file").read_bytes() == b"earlier"
    assert not unfinished_uploads(bucket)


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_scores_need_no_copy_which_s3_limits_to_5_gb(bucket, calls, name):
    frames = [pl.DataFrame({"score": np.random.default_rng(n).random(200)}) for n in range(3)]
    write_scores(bucket / name, frames)
    assert {arguments["Key"] for _, arguments in calls} == {name}
    assert calls[-1][0] == "CompleteMultipartUpload"
    read = pl.read_csv if name.endswith("csv") else pl.read_parquet
    assert read((bucket / name).read_bytes()).equals(pl.concat(frames))
