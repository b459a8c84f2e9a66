"""`crossfield doctor`."""

from crossfield.jobs.commands.common import AsJson, report


def command(as_json: AsJson = False) -> None:
    """Check the versions and devices, and run one fused training step."""
    import sys

    from crossfield.jobs.inspection.doctor import examine

    findings = {}
    for subject, finding in examine():
        findings[subject] = finding
        print(f"{subject:<15} {finding}", file=sys.stderr)
    report(findings, "Crossfield is ready to train.", as_json)
