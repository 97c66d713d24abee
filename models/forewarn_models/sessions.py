"""ONNX Runtime sessions, set up alike wherever a graph runs."""

from pathlib import Path

import onnxruntime as ort


def open_session(graph: Path | bytes, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    # Sessions take turns; an idle one must not spin on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, the quickest integer kernels overflow. This has such processors use exact ones.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
