import os
import signal
import sys
import uuid

import pytest
from hypothesis import settings

from crossfield.jobs.environment import prepare_environment

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test processes run side by side
prepare_environment()
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a shell's background job
    signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture
def bucket(monkeypatch):
    """An empty bucket on a local S3 server. Clients are cached by bucket, so its name is new."""
    import boto3
    from moto.server import ThreadedMotoServer

    from crossfield.pipeline.storage import Location

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    name = uuid.uuid4().hex
    boto3.client("s3").create_bucket(Bucket=name)
    yield Location(f"s3://{name}")
    server.stop()
