"""Entry points: the command line and the launchers."""

from jobs.environment import prefer_own_packages

prefer_own_packages()
