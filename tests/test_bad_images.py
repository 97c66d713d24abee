"""Damaged and hostile files get a reason or a tensor, and never cost a run."""

import os
import random
import struct
import subprocess
import sys
import zlib

import imagecodecs
import pytest
from pydicom import uid

import forewarn
from forewarn_models.radiograph import RefusedImageError
from forewarn_models.radiograph.isolation import Decoders
from forewarn_models.radiograph.writing import encoded, set_frame
from test_radiograph import PIXELS, SAME_SIZE, dataset
from warehouses import at, plain_tables, settings_for, write_image, write_warehouse

FRAMES = {
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_encode(PIXELS, lossless=True, predictor=1, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode(PIXELS),
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_encode(PIXELS, codecformat="j2k", reversible=True),
    uid.HTJ2KLossless: imagecodecs.htj2k_encode(PIXELS, reversible=True),
}


def file_in(syntax, frame=None, **tags):
    image = dataset(**tags)
    if syntax in FRAMES:
        set_frame(image, bytes(frame or FRAMES[syntax]), syntax)
    elif syntax == uid.RLELossless:
        image.compress(syntax)
    else:
        image.file_meta.TransferSyntaxUID = syntax
    return encoded(image)


def test_mutated_files_get_a_reason_or_a_tensor():
    rng, outcomes = random.Random(0), set()
    with Decoders() as preprocess:
        for syntax in (*FRAMES, uid.RLELossless, uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian):
            whole = file_in(syntax)
            assert preprocess(whole, SAME_SIZE).shape == (128, 128)
            for _ in range(80):
                content = bytearray(whole)
                for _ in range(rng.choice([1, 3, 20])):
                    content[rng.randrange(rng.choice([1100, len(content)]))] = rng.choice([0, 255, rng.randrange(256)])
                try:
                    outcomes.add(preprocess(bytes(content), SAME_SIZE).shape)
                except RefusedImageError as refusal:
                    assert "SECRET" not in str(refusal)
                    outcomes.add(refusal.reason)
    assert {(128, 128), "unreadable", "contradictory", "cut_short"} <= outcomes


def test_limits_hold_before_decoding_under_a_memory_cap(tmp_path):
    jpeg, jpeg2000 = bytearray(FRAMES[uid.JPEGLosslessSV1]), bytearray(FRAMES[uid.JPEG2000Lossless])
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc3") + 5, 60_000, 60_000)
    struct.pack_into(">II", jpeg2000, 8, 60_000, 60_000)
    deflated, packer = file_in(uid.DeflatedExplicitVRLittleEndian), zlib.compressobj(wbits=-15)
    megabytes = packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)
    files = {
        "contradictory 1": file_in(uid.JPEGLosslessSV1, jpeg),
        "contradictory 2": file_in(uid.JPEG2000Lossless, jpeg2000),
        "multi_frame 1": file_in(uid.JPEGLSLossless, NumberOfFrames=50_000),
        "too_large 1": file_in(uid.JPEGLosslessSV1, jpeg, Rows=60_000, Columns=60_000),
        "too_large 2": deflated[: 144 + int.from_bytes(deflated[140:144], "little")] + megabytes * 300,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with (tmp_path / "too_large 3").open("wb") as sparse:
        sparse.truncate(8 << 30)
    program = (
        "import resource, sys, forewarn; resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))\n"
        "print(*(found.reason for found in forewarn.preview(sys.argv[1:2], sys.argv[2])))"
    )
    reasons = subprocess.check_output([sys.executable, "-c", program, tmp_path, tmp_path / "out"], text=True).split()
    assert reasons == [name.split()[0] for name in (*files, "too_large")]


@pytest.mark.parametrize("fault", ["os.abort()", "time.sleep(60)"])
def test_a_decoder_that_crashes_or_hangs_costs_one_image(tmp_path, monkeypatch, fault):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\nfrom forewarn_models.radiograph import codecs, isolation\nisolation.DECODE_SECONDS = 3\n"
        f"codecs._from_codestream = lambda *_: {fault}\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "bad.dcm").write_bytes(file_in(uid.JPEGLSLossless))
    found = forewarn.preview([tmp_path / "bad.dcm", write_image(tmp_path / "good.dcm")], tmp_path / "out")
    assert [preview.reason for preview in found] == ["unreadable", None]


def test_an_image_that_kills_its_spark_worker_costs_one_exam(tmp_path, model, monkeypatch):
    from forewarn.scoring import dispatch

    class Fatal(dispatch.Scorer):
        def _score(self, point, *others):
            if point["point_id"] == "xb" and point["images"]:
                os._exit(139)
            return super()._score(point, *others)

    monkeypatch.setattr(dispatch, "Scorer", Fatal)
    write_warehouse(tmp_path / "warehouse", plain_tables("a", "b"))
    for patient in "ab":
        write_image(tmp_path / "warehouse" / "images" / patient / "1.dcm")
    assert forewarn.score(settings_for(tmp_path, model), at(2)).changes == {"scored": 1, "waiting: scoring_failed": 1}
