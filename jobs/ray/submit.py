"""Sends a command to a cluster through the Ray Jobs API, and follows it."""

import asyncio
import json
import logging
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossfield.jobs.environment import NO_CALLS_HOME, variables_set
from crossfield.jobs.ray.session import TERMINATED
from crossfield.jobs.ray.submit_package import pack
from crossfield.pipeline.errors import UserError

# `ray job stop` kills a job 3 seconds after its SIGTERM, which is too soon for a checkpoint.
JOB_ENVIRONMENT = NO_CALLS_HOME | {"RAY_JOB_STOP_WAIT_TIME_S": "600"}


@dataclass(frozen=True)
class SubmittedJob:
    id: str
    address: str
    client: Any

    def follow(self) -> dict[str, Any]:
        """Copies the job's log to standard error until it ends."""
        import aiohttp

        try:
            log = asyncio.run(self._print_log())
            while not (job := self.client.get_job_info(self.id)).status.is_terminal():
                time.sleep(1)
        except KeyboardInterrupt:
            print(self._goes_on(), file=sys.stderr)
            raise
        except (OSError, RuntimeError, aiohttp.ClientError) as error:
            raise UserError(f"Lost the connection to the cluster. {self._goes_on()}") from error
        status, code = job.status.value.lower(), job.driver_exit_code
        if status == "failed" and code is None:  # it never ran, or its node was lost
            print(job.message, file=sys.stderr)
        results = [line for line in log.splitlines() if line.startswith('{"')]
        return {
            "job_id": self.id,
            "status": status,
            "exit_code": {"succeeded": 0, "stopped": TERMINATED}.get(status, max(code or 1, 1)),
            "result": json.loads(results[-1]) if results and status == "succeeded" else None,
        }

    async def _print_log(self) -> str:
        parts = []
        async for text in self.client.tail_job_logs(self.id):
            print(text, end="", file=sys.stderr, flush=True)
            parts.append(text)
        return "".join(parts)

    def _goes_on(self) -> str:
        return (
            f"The job was not stopped. To follow it: ray job logs -f {self.id} --address "
            f"{self.address}. To save and end it, use `stop` in place of `logs -f`."
        )


def submit(
    words: Sequence[str], address: str, variables: Sequence[str] = (), as_json: bool = False
) -> SubmittedJob:
    """`words` follow `crossfield` on a command line. `train` may be left out."""
    if unset := [name for name in variables if name not in os.environ]:
        name = unset[0].partition("=")[0]
        raise UserError(f"--env takes the name of a variable that is set here. Export {name}.")
    environment = JOB_ENVIRONMENT | {name: os.environ[name] for name in variables}
    with tempfile.TemporaryDirectory() as folder:
        arguments = pack([*words, *["--json"] * as_json], Path(folder))
        client = _connect(address)
        # Ray puts the shipped folder first on every path, ahead of any installed Crossfield.
        job_id = client.submit_job(
            entrypoint=f"exec python -m crossfield {shlex.join(arguments)}",
            runtime_env={"working_dir": folder, "env_vars": environment},
        )
    return SubmittedJob(job_id, address, client)


def _connect(address: str) -> Any:
    if not address.startswith(("http://", "https://")):
        raise UserError("--address is the Ray dashboard's URL, as in http://127.0.0.1:8265.")
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    for name in ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with variables_set(RAY_API_SERVER_ADDRESS=address):  # or RAY_ADDRESS would win
            return JobSubmissionClient(address)
    except AuthenticationError as error:
        raise UserError(
            f"The cluster at {address} needs its token. Set RAY_AUTH_TOKEN to it, "
            "or RAY_AUTH_TOKEN_PATH to its file."
        ) from error
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"No Ray dashboard answers at {address}. Check the address, or the port forwarding."
        ) from error
