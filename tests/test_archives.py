"""The receiver, TLS and retries, against peers that the tests start; and what headers say of time."""

import json
import re
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pydicom
import pytest
import trustme
from pydicom import Dataset
from pynetdicom import AE

import forewarn
from forewarn.archives.folder import Folder
from forewarn.archives.headers import acquisition_time
from forewarn.archives.opening import open_archive
from forewarn.archives.studies import Fetcher
from forewarn.sources.snapshot import read_snapshot
from forewarn_models.radiograph import identify
from forewarn_schemas.errors import BrokenTableError, ConfigError, UnavailableError
from servers import free_port
from warehouses import at, plain_tables, settings_for, write_image, write_warehouse


@pytest.fixture
def certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    return {"ca": tmp_path / "ca.pem", "certificate": tmp_path / "own.pem"}


def send(settings, path, title="SCANNER", context=None):
    (sender := AE(title)).add_requested_context(
        pydicom.uid.ComputedRadiographyImageStorage, pydicom.uid.ExplicitVRLittleEndian
    )
    sender.acse_timeout = 2
    link = sender.associate(
        "127.0.0.1", settings.receiver.port, ae_title="FOREWARN", tls_args=context and (context, "127.0.0.1")
    )
    if not link.is_established:
        return None
    status = link.send_c_store(pydicom.dcmread(path)).Status
    link.release()
    return status


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_the_receiver_acknowledges_only_what_it_has_stored(tmp_path, monkeypatch):
    receiver = {"port": free_port(), "accept": ["SCANNER"]}
    settings, image = (
        settings_for(tmp_path, source={"images": tmp_path / "in"}, receiver=receiver),
        write_image(tmp_path / "a.dcm"),
    )

    def full(_):
        raise OSError(28, "No space left on device")

    with forewarn.receiving(settings):
        assert send(settings, image, "STRANGER") is None
        assert send(settings, write_image(tmp_path / "b.dcm", StudyInstanceUID="..")) == 0xC000
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", full)
            assert send(settings, image) == 0xA700
        assert not list((tmp_path / "in").rglob("*.dcm"))
        assert (send(settings, image), send(settings, image)) == (0, 0)
    (stored,) = (tmp_path / "in").rglob("*.dcm")
    assert identify(stored.read_bytes()) == identify(image.read_bytes()) and not stored.stat().st_mode & 0o007
    assert settings.receiver.host == "127.0.0.1"


def test_a_receiver_with_tls_demands_a_certificate(tmp_path, certificates):
    receiver = {"port": free_port(), "accept": ["SCANNER", "FOREWARN"], "tls": certificates}
    pacs = {"url": f"dicoms://127.0.0.1:{receiver['port']}/FOREWARN", "tls": certificates, "attempts": 1}
    settings = settings_for(tmp_path, source={"images": tmp_path / "in"}, receiver=receiver, pacs=pacs)
    context, image = ssl.create_default_context(cafile=certificates["ca"]), write_image(tmp_path / "a.dcm")
    with forewarn.receiving(settings):
        assert send(settings, image, context=context) is None
        context.load_cert_chain(certificates["certificate"])
        assert send(settings, image, context=context) == 0
        with pytest.raises(UnavailableError, match="does not offer"):  # so our own side of TLS works too
            open_archive(settings).check()


@contextmanager
def web_server(answer, certificates=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificates:
            (context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(
                certificates["certificate"]
            )
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"{'https' if certificates else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_dicomweb_verifies_its_peer_sends_its_token_and_retries(tmp_path, certificates, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken")
    seen = []

    def answer(request):
        seen.append(request.headers["Authorization"])
        return (503, b"") if len(seen) == 1 else (200, b"[]")

    with web_server(answer, certificates) as url:
        pacs = {"url": url, "token_env": "TOKEN", "attempts": 2}
        open_archive(settings_for(tmp_path, pacs=pacs | {"tls": {"ca": certificates["ca"]}})).check()
        with pytest.raises(UnavailableError, match="TLS failed"):
            open_archive(settings_for(tmp_path, pacs=pacs | {"attempts": 1})).check()
    assert seen == ["Bearer t0ken"] * 2
    with pytest.raises(ConfigError, match="unencrypted"):
        open_archive(settings_for(tmp_path, pacs=pacs | {"url": "http://pacs.invalid"}))


def test_a_backfill_keeps_to_its_cap_and_a_slow_study_waits(tmp_path, model):
    tables = plain_tables(*"abcdef")
    for number, row in enumerate(tables["exams"]):
        row["image"] = f"1.2.{number}"
    write_warehouse(tmp_path / "warehouse", tables)
    busy, clashes = threading.Lock(), []

    def answer(request):
        if "1.2.0/" in request.path:
            threading.Event().wait(4)
        elif busy.acquire(blocking=False):
            threading.Event().wait(0.2)
            busy.release()
        else:
            clashes.append(request.path)
        return 204, b""

    with web_server(answer) as url:
        pacs = {"url": url, "max_requests": 1, "attempts": 1, "timeout_seconds": 3}
        summary = forewarn.backfill(settings_for(tmp_path, model, pacs=pacs), at(0), at(5))
    assert (summary.changes, clashes) == ({"quarantined: image_missing": 5, "waiting: archive_unavailable": 1}, [])


def test_discovery_spares_a_pacs_the_distant_past_and_other_body_parts(tmp_path, model):
    write_warehouse(tmp_path / "warehouse", plain_tables("a"))
    asked = []

    def answer(request):
        asked.append(request.path)
        (found := Dataset()).update({"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.2.3", "Modality": "DX"})
        found.BodyPartExamined = "KNEE"
        return 200, json.dumps([found.to_json_dict()] * ("offset=0" in request.path)).encode()

    def days_asked(day, **options):
        asked.clear()
        forewarn.score(settings, at(24 * day), **options)
        assert not [path for path in asked if "instances" in path]
        return len(set(re.findall(r"StudyDate=(\d+)", " ".join(asked))))

    with web_server(answer) as url:
        settings = settings_for(tmp_path, model, source={"discover_exams": True}, pacs={"url": url})
        first, next_day, after_an_outage = days_asked(60), days_asked(61), days_asked(91)
        assert (first > 60, next_day, after_an_outage, days_asked(91, reconcile=True)) == (True, 18, 47, first + 31)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (
            {"AcquisitionDateTime": "20200301101560.5+0100", "TimezoneOffsetFromUTC": "-0500"},
            "2020-03-01 10:15:59.5+0100",
        ),
        ({"AcquisitionDateTime": "20200301", "ContentDate": "20200302", "ContentTime": "09"}, "2020-03-02 09:00:00"),
        ({"AcquisitionTime": "2359", "StudyDate": "20200302", "StudyTime": "0001"}, "2020-03-02 00:01:00"),
        ({"StudyDate": "20200302"}, None),
    ],
)
def test_the_time_comes_from_the_best_whole_pair_of_tags(tags, expected):
    (header := Dataset()).update(tags)
    assert (acquisition_time(header) or [None])[-1] == expected


def test_discovered_exams_find_their_patients_and_the_offset_of_their_own_day(tmp_path, model):
    tables = plain_tables("a", "b")
    tables["patients"][0]["mrn"] = "b"
    write_warehouse(tmp_path / "warehouse", tables)
    for seed, day, part in ((1, "20201024", "CHEST"), (2, "20201026", ""), (3, "20201026", "KNEE")):
        write_image(
            tmp_path / "warehouse" / f"{seed}.dcm",
            seed,
            PatientID="b",
            StudyDate=day,
            StudyTime="033000",
            BodyPartExamined=part,
        )
    settings = settings_for(tmp_path, model)
    forewarn.score(settings, at(0))
    (tmp_path / "warehouse" / "exams.csv").unlink()
    found = read_snapshot(settings, at(100)).selected.sort("acquired_at")
    assert found.select("patient_id", "acquired_at").rows() == [("a", at(1.5)), ("a", at(50.5))]
    with pytest.raises(BrokenTableError, match="has gone since the last run"):
        forewarn.score(settings, at(1))


def test_no_path_or_link_leads_out_of_the_image_root(tmp_path):
    secret, root = write_image(tmp_path / "outside" / "secret.dcm"), tmp_path / "root"
    write_image(root / "study" / "1.dcm")
    (root / "study" / "2.dcm").symlink_to(secret)
    (root / "door").symlink_to(secret.parent)
    references = ["../outside/secret.dcm", "..\\outside", str(secret), "door/secret.dcm", "door", "study", "."]
    assert {file.refusal for file in Fetcher(Folder(root))(references)} == {"outside_image_root"}
    assert [file.refusal for file in Fetcher(Folder(root))(["a\0b", "x" * 5000, "study/1.dcm/x"])] == [
        "image_missing"
    ] * 3
    fetch = Fetcher(Folder(tmp_path / "unmounted"))
    assert [file.refusal for file in fetch(["a.dcm"])] == ["archive_unavailable"] and "not a folder" in fetch.down


def test_a_delta_table_is_read_through_its_log(tmp_path):
    write_warehouse(tmp_path / "warehouse", plain_tables("a", "b"))
    rows = pl.read_csv(path := tmp_path / "warehouse" / "exams.csv", infer_schema=False)
    path.unlink()
    for kept in (rows, rows.head(1)):
        kept.write_delta(path.with_suffix(""), mode="overwrite")
    assert read_snapshot(settings_for(tmp_path), at(9)).selected["exam_id"].to_list() == ["xa"]
