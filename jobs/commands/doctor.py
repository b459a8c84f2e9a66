"""`crossfield doctor`."""

import sys
from typing import Annotated, Any

import typer

from crossfield.jobs.commands.common import AsJson, Overrides, report


def command(
    overrides: Overrides = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also train in every way that the devices allow.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the versions and devices, and run one fused training step."""
    from crossfield.jobs.inspection.doctor import examine
    from crossfield.pipeline.errors import UserError

    if overrides and not deep:
        raise UserError("Settings, such as workdir and train.workers, are for --deep.")
    findings: dict[str, Any] = {}
    for subject, finding in examine():
        findings[subject] = finding
        print(f"{subject:<15} {finding}", file=sys.stderr)
    if deep:
        from crossfield.jobs.inspection.proof import prove

        for check in prove(overrides or ()):
            findings.setdefault("checks", []).append(check)
            verdict = "ok" if check["ok"] else "FAILED"
            print(f"{check['name']:<24} {verdict:<7}{check['detail']}", file=sys.stderr)
    failed = [check["name"] for check in findings.get("checks", ()) if not check["ok"]]
    report(
        findings,
        f"Failed: {', '.join(failed)}." if failed else "Crossfield is ready to train.",
        as_json,
    )
    if failed:
        raise typer.Exit(2)
