"""A SeaweedFS server that listens on 127.0.0.1 alone, and sends no telemetry."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

KEY, SECRET = "test-key-id", "test-secret-value"
_SERVICES = ("master", "volume", "filer", "s3")


def environment(port):
    """The variables with which the usual libraries reach this port and nothing else."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def client(port):
    import s3fs

    return s3fs.S3FileSystem(
        key=KEY,
        secret=SECRET,
        endpoint_url=f"http://127.0.0.1:{port}",
        use_listings_cache=False,
        skip_instance_cache=True,
    )


@contextmanager
def running(parent=None):
    """Yield the port of the S3 service, whose data lies in a new folder in `parent`."""
    program = shutil.which(os.environ.get("WEED", "weed"))
    assert program, "SeaweedFS is not installed. make test-s3 installs it."
    # The path of a socket has to be short.
    with tempfile.TemporaryDirectory(prefix="weed-", dir=parent) as name:
        folder, ports = Path(name), iter(_free_ports(2 * len(_SERVICES)))
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
        (folder / "id.json").write_text(json.dumps({"identities": [identity]}))
        settings = {
            **{f"{name}.port{kind}": next(ports) for name in _SERVICES for kind in ("", ".grpc")},
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.localSocket": folder / "s3.sock",
            "s3.port.iceberg": 0,
            "s3.iam": "false",
            "s3.config": folder / "id.json",
        }
        command = [program, "server", *(f"-{name}={value}" for name, value in settings.items())]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
        ):
            try:
                _wait_for(settings["s3.port"], server, folder / "log")
                yield settings["s3.port"]
            finally:
                server.kill()


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def _wait_for(port, server, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
