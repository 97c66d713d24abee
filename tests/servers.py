"""Real servers on loopback. A test skips if the program is not installed."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pyspark
import pytest
import sqlalchemy as sa
import urllib3

from forewarn.java import java_home

PASSWORD = "s3cret-marker"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def program(name, *folders):
    places = [os.environ["PATH"], Path(__file__).parents[1] / ".services" / "bin", "/usr/sbin", *folders]
    return shutil.which(name, path=os.pathsep.join(map(str, places))) or pytest.skip(f"needs {name}")


def wait_for(ready, seconds=120):
    for _ in range(10 * seconds):
        with suppress(OSError, urllib3.exceptions.HTTPError, sa.exc.OperationalError):
            if ready():
                return
        time.sleep(0.1)
    pytest.fail("timed out")


class Server:
    """Its files lie in a folder with a short path, for Unix sockets."""

    def __init__(self):
        self.home, self.options, self.process = Path(tempfile.mkdtemp()), {}, None

    def ready(self):
        return True

    def start(self):
        with (self.home / "log").open("a") as log:
            command = list(map(str, self.command))
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **self.options)
        wait_for(lambda: self.process.poll() is not None or self.ready())
        assert self.process.poll() is None, (self.home / "log").read_text()

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @contextmanager
    def running(self):
        try:
            self.start()
            yield self
        finally:
            self.stop()
            shutil.rmtree(self.home, ignore_errors=True)


class Postgres(Server):
    def __init__(self):
        super().__init__()
        initdb, port = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve(), free_port()
        (self.home / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # it refuses to run as root
            self.options = {"user": "nobody", "cwd": self.home}
            shutil.chown(self.home, "nobody")
        options = ["-U", "forewarn", "-A", "scram-sha-256", f"--pwfile={self.home}/password", "--no-sync", "-E", "UTF8"]
        subprocess.run([initdb, *options, self.home / "data"], check=True, capture_output=True, **self.options)
        self.command = [initdb.with_name("postgres"), "-D", self.home / "data", "-p", port, "-h", "127.0.0.1", "-F"]
        self.command += ["-k", self.home, "-c", "timezone=Asia/Tokyo"]
        self.url = f"postgresql://forewarn@127.0.0.1:{port}/postgres"
        self.engine = sa.create_engine(sa.make_url(self.url).set(password=PASSWORD), poolclass=sa.NullPool)
        self.settings = {"url": self.url, "password_env": "TEST_PASSWORD"}

    def ready(self):
        return self.sql("select 1")

    def stop(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def sql(self, statement, **values):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement), values)
            return [tuple(row) for row in result] if result.returns_rows else None

    def load(self, schema, name, rows):
        self.sql(f"create schema if not exists {schema}")
        rows.to_pandas().to_sql(name, self.engine, schema=schema, index=False, if_exists="replace")


class Orthanc(Server):
    def __init__(self):
        super().__init__()
        web, self.dimse_port, self.receiver_port = free_port(), free_port(), free_port()
        settings = {
            "StorageDirectory": str(self.home / "db"),
            "IndexDirectory": str(self.home / "db"),
            "SyncStorageArea": False,
            "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
            "HttpPort": web,
            "DicomPort": self.dimse_port,
            "AuthenticationEnabled": True,
            "RegisteredUsers": {"forewarn": PASSWORD},
            "DicomModalities": {"forewarn": ["FOREWARN", "127.0.0.1", self.receiver_port]},
        }
        (self.home / "orthanc.json").write_text(json.dumps(settings))
        relays = [self.home, f"{web},{self.dimse_port}", self.receiver_port]
        self.command = [sys.executable, Path(__file__).with_name("isolated.py"), *relays]
        self.command += [program("Orthanc"), self.home / "orthanc.json"]
        self.url = f"http://127.0.0.1:{web}"
        self.web = {"url": f"{self.url}/dicom-web", "user": "forewarn", "password_env": "TEST_PASSWORD"}
        self.dimse = {"url": f"dicom://127.0.0.1:{self.dimse_port}/ORTHANC"}

    def request(self, method, path, **content):
        headers = urllib3.make_headers(basic_auth=f"forewarn:{PASSWORD}")
        return urllib3.request(method, self.url + path, headers=headers, retries=False, **content)

    def ready(self):
        return self.request("GET", "/system").status == 200


class Minio(Server):
    def __init__(self):
        super().__init__()
        address = f"127.0.0.1:{free_port()}"
        self.command = [program("minio"), "server", "--address", address, "--certs-dir", self.home, self.home / "data"]
        own = {"ROOT_USER": "forewarn", "ROOT_PASSWORD": PASSWORD, "BROWSER": "off", "UPDATE": "off"}
        self.options = {"env": os.environ | {f"MINIO_{name}": value for name, value in own.items()}}
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "forewarn",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
        }

    def ready(self):
        return (
            urllib3.request("GET", f"{self.environment['AWS_ENDPOINT_URL']}/minio/health/cluster", retries=False).status
            == 200
        )


class SparkDaemon(Server):
    """A standalone master, or a worker of `master` to which the folder `hidden` looks empty."""

    def __init__(self, master=None, hidden=None):
        super().__init__()
        self.port, self.bin = free_port(), Path(pyspark.__file__).with_name("bin")
        self.url = f"spark://127.0.0.1:{self.port}"
        own = {"JAVA_HOME": str(java_home()), "SPARK_HOME": str(self.bin.parent), "SPARK_LOCAL_IP": "127.0.0.1"}
        own["SPARK_DAEMON_JAVA_OPTS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dspark.master.rest.enabled=false"
        self.options = {"env": os.environ | own}
        role = "worker.Worker" if master else "master.Master"
        self.command = [self.bin / "spark-class", f"org.apache.spark.deploy.{role}", "-h", "127.0.0.1", "-p", self.port]
        self.command += ["--webui-port", free_port()]
        if master:
            hide = [program("unshare"), "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
            self.command = [*hide, *self.command, "-c", "1", "-d", self.home / "work", master.url]
