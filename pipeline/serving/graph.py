"""Runs an export's ONNX graph. Imports no torch."""

from pathlib import Path

import onnxruntime


def open_graph(file: Path) -> onnxruntime.InferenceSession:
    """It runs on its caller's thread, and maps the table files."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures arrive as exceptions
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
