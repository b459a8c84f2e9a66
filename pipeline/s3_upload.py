"""Writes S3 objects. Arrow's writer buffers without limit, stops at 98 GB and cannot be aborted."""

import contextlib
import io
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import boto3
import pyarrow as pa
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

# Parts grow, so that the 10,000 which S3 allows hold 6 TB, and a small object needs little memory.
FIRST_PART_BYTES = 20 << 20
PARTS_OF_ONE_SIZE = 1250
PARTS_IN_FLIGHT = 3


@contextlib.contextmanager
def uploading(path: str, region: str) -> Iterator[pa.NativeFile]:
    """The object at BUCKET/KEY appears, or changes, only if the block ends well."""
    upload = _Upload(path, region)
    try:
        yield pa.PythonFile(upload, "w")
        upload.publish()
    finally:
        upload.clear_up()


@cache
def _client(bucket: str, region: str) -> Any:
    """One for each bucket, like the file system that reads it."""
    # Other servers than Amazon's may refuse the checksums that boto3 adds unasked.
    config = Config(request_checksum_calculation="when_required", max_pool_connections=32)
    return boto3.Session().client("s3", region or None, config=config)


class _Upload(io.RawIOBase):
    def __init__(self, path: str, region: str) -> None:
        self._bucket, _, self._key = path.partition("/")
        self._client = _client(self._bucket, region)
        self._unsent = bytearray()
        self._unfinished: str | None = None  # the id of a multipart upload
        self._parts: list[Future[dict[str, Any]]] = []
        self._pool = ThreadPoolExecutor(PARTS_IN_FLIGHT)
        self._written = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        rest = content = memoryview(data).cast("B")
        while len(rest) > (room := self._part_bytes() - len(self._unsent)):
            self._unsent += rest[:room]
            rest = rest[room:]
            self._send_part()
        self._unsent += rest
        self._written += len(content)
        return len(content)

    def publish(self) -> None:
        if not self._parts:
            self._call("put_object", Body=self._unsent)
            return
        self._send_part()
        parts = [
            {"PartNumber": number, "ETag": part.result()["ETag"]}
            for number, part in enumerate(self._parts, 1)
        ]
        self._call(
            "complete_multipart_upload", UploadId=self._unfinished, MultipartUpload={"Parts": parts}
        )
        self._unfinished = None

    def clear_up(self) -> None:
        self._pool.shutdown()
        if self._unfinished:
            with contextlib.suppress(OSError):  # the first failure is the one to report
                self._call("abort_multipart_upload", UploadId=self._unfinished)

    def _part_bytes(self) -> int:
        return FIRST_PART_BYTES << len(self._parts) // PARTS_OF_ONE_SIZE

    def _send_part(self) -> None:
        self._unfinished = self._unfinished or self._call("create_multipart_upload")["UploadId"]
        if len(self._parts) >= PARTS_IN_FLIGHT:
            self._parts[-PARTS_IN_FLIGHT].result()
        part = {"UploadId": self._unfinished, "PartNumber": len(self._parts) + 1}
        self._parts.append(self._pool.submit(self._call, "upload_part", Body=self._unsent, **part))
        self._unsent = bytearray()

    def _call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        try:
            return getattr(self._client, operation)(Bucket=self._bucket, Key=self._key, **arguments)
        except (BotoCoreError, ClientError) as error:
            raise OSError(f"Cannot write s3://{self._bucket}/{self._key}: {error}") from error
