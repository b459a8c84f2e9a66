"""Entry points: the command line, the Python API and the workflows behind them."""
