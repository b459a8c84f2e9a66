"""`python -m crossfield`, for code that was shipped to a cluster and not installed."""

from crossfield.jobs.cli import main

main()
