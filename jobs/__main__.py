"""`python -m jobs` is `crossfield`, for code that was shipped to a cluster and not installed."""

from jobs.cli import main

main()
