"""Declared tables to sharded, fused TorchRec collections."""
