"""ONNX Runtime sessions, set up alike wherever a graph runs."""

from pathlib import Path

import cv2
import onnxruntime as ort


def _has_vnni() -> bool:
    supported = {cv2.getHardwareFeatureName(feature) for feature in range(64) if cv2.checkHardwareSupport(feature)}
    return bool(supported & {"AVX512VNNI", "AVX_VNNI"})


def open_session(graph: Path | bytes, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    # Sessions take turns; an idle one must not spin on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, the quickest integer kernels overflow. The exact ones take twice as long.
    options.add_session_config_entry("session.x64quantprecision", "0" if _has_vnni() else "1")
    return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
