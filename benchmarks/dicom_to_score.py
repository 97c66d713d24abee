"""DICOM file to GMIC and DRC outputs on one core: Forewarn against the paper's way.

    python benchmarks/dicom_to_score.py [--images 6] [--only lossless,syntaxes,paper,cold] [--models DIR]

All ways run networks of the paper's sizes on fresh synthetic 2500x3000, 12-bit radiographs. Speed does not depend on
the weights, so they are random.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
import typer
from pydicom import uid

from forewarn_models.bundle import Bundle
from forewarn_models.ensemble import Ensemble, ImageOutputs
from forewarn_models.radiograph import preprocess
from full_size import RECIPE, SYNTAXES, paper_size_bundle, radiograph
from papers_way import PapersWay, PapersWayOnOnnx, multiply_adds
from timing import interleaved, machine, seconds

PAPER = "The paper's way"


def forewarns_way(bundle: Bundle, *, int8: bool = True, halved: bool = False) -> Callable[[bytes], ImageOutputs]:
    ensemble = Ensemble(bundle.path, bundle.manifest.model_copy(update={} if int8 else {"int8": ()}), 1)
    preprocessing = RECIPE.preprocessing.model_copy(update={"halve_jpeg2000": halved})
    return lambda content: ensemble.outputs(preprocess(content, preprocessing))


def show(title: str, times: Mapping[str, float]) -> None:
    print(title)
    for name, taken in times.items():
        print(f"  {name:42} {taken * 1000:7.0f} ms  {times[PAPER] / taken:6.2f}x", flush=True)


def peak_rate() -> float:
    """The core's multiply-adds a second in a large int8 matrix product, at the best of several."""
    side = 2048
    matrix = torch.randint(-127, 127, (side, side), dtype=torch.int8)
    return side**3 / min(seconds(partial(torch._int_mm, matrix, matrix)) for _ in range(20))


def cold(bundle: Bundle, papers: PapersWay, file: Path) -> dict[str, float]:
    torch.save([model.state_dict() for model in papers.models], weights := file.with_name("weights.pt"))
    commands: dict[str, list[str | Path]] = {
        PAPER: [sys.executable, Path(__file__).with_name("papers_way.py"), weights, file],
        "forewarn predict": [sys.executable, "-m", "forewarn", "predict", file, "--model", bundle.path],
    }

    def run(command: list[str | Path], turn: int) -> None:
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    return interleaved({name: partial(run, command) for name, command in commands.items()}, range(6))


def main(images: int = 6, only: str = "lossless,syntaxes,paper,cold", models: Path | None = None) -> None:
    rng = np.random.default_rng()
    with tempfile.TemporaryDirectory() as name:
        home, papers = Path(name), PapersWay()
        bundle = paper_size_bundle((models or home) / "model")
        students = forewarns_way(paper_size_bundle((models or home) / "student", student=True))
        if "cold" in only:
            (file := home / "image.dcm").write_bytes(radiograph(rng))
            show(f"One image from a cold start: {machine()}", cold(bundle, papers, file))
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        torch.set_num_threads(1)
        cv2.setNumThreads(1)
        ours = forewarns_way(bundle)
        if "lossless" in only:
            ways: dict[str, Callable[[bytes], object]] = {
                PAPER: papers,
                "pydicom, Pillow and ONNX Runtime float32": PapersWayOnOnnx(papers),
                "Forewarn, float32": forewarns_way(bundle, int8=False),
                "Forewarn, int8": ours,
                "Forewarn's student, int8": students,
                "Forewarn's decoding and preprocessing": partial(preprocess, preprocessing=RECIPE.preprocessing),
            }
            times = interleaved(ways, [radiograph(rng) for _ in range(images + 1)])
            show(f"JPEG lossless: {machine()}", times)
            rate = multiply_adds() / (times["Forewarn, int8"] - times["Forewarn's decoding and preprocessing"])
            # Without VNNI, PyTorch has no quick int8 product to measure the peak with.
            peak = f", of {peak_rate() / 1e9:.0f} G" if torch.cpu._is_vnni_supported() else ""
            print(f"  The int8 networks do {rate / 1e9:.0f} G multiply-adds a second{peak}.")
        for syntax in list(SYNTAXES)[1:] if "syntaxes" in only else ():
            ways = {PAPER: papers, "Forewarn, int8": ours}
            if syntax == uid.JPEG2000Lossless:
                ways["Forewarn, int8, decoded at half size"] = forewarns_way(bundle, halved=True)
            show(syntax.name, interleaved(ways, [radiograph(rng, syntax) for _ in range(images // 2 + 1)]))
        if "paper" in only:
            files = [radiograph(rng) for _ in range(images + 1)]
            whole = {PAPER: seconds(partial(papers, files[0], passes=90))}
            show("Nine members and ten views", whole | interleaved({"Forewarn's student, int8": students}, files))


if __name__ == "__main__":
    typer.run(main)
