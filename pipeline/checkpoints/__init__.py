"""Sharded checkpoints, on any file system. Reading one needs no TorchRec."""
