"""The real clients of the Hub, of Google Cloud Storage, of SFTP and of HTTPS, against small servers on this machine."""

import contextlib
import json
import os
import re
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

import pytest
from helpers import indices_of, number_pack, run_python
from stores import HOST

import packfmt

COUNT = 100
EPOCH = "import packfmt, sys; print(sum(len(batch['n']) for batch in packfmt.Loader(sys.argv[1], 16)))"


class Handler(BaseHTTPRequestHandler):
    """The server's `answer` gives a status, a file or JSON."""

    def do_GET(self):
        self.server.paths.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        answer = self.server.answer(self.path, body)
        if isinstance(answer, int):
            self.send(answer, b"")
        elif not isinstance(answer, os.PathLike):
            self.send(200, json.dumps(answer).encode())
        elif not answer.is_file():
            self.send(404, b"")
        elif found := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self.server.ranges.append(int(found[2]) + 1 - int(found[1]))
            self.send(206, answer.read_bytes()[int(found[1]) : int(found[2]) + 1])
        else:
            self.send(200, answer.read_bytes())

    do_HEAD = do_POST = do_GET

    def send(self, status, body):
        self.send_response_only(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    number_pack(tmp_path / "p", COUNT)
    for name in [name for name in os.environ if re.match("hf_|fsspec_|.*proxy", name, re.I)]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.paths, server.ranges, server.url = [], [], f"http://{HOST}:{server.server_port}"
        server.answer = lambda path, _: tmp_path / unquote(path[1:].partition("?")[0])
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def count_in(pack):
    return len(set(indices_of(packfmt.Loader(pack, 16))))


def test_a_query_is_sent_as_it_was_signed(server, tmp_path):
    (tmp_path / "p").rename(tmp_path / "my caf\xe9")
    assert count_in(f"{server.url}/my caf\xe9?to=10%3A00&sig=a%2Fb%3D") == COUNT
    assert {path.partition("?")[2] for path in server.paths} == {"to=10%3A00&sig=a%2Fb%3D"}


def test_one_refusal_after_sound_answers_gets_a_new_client(server):
    pack, answer, statuses = packfmt.open(f"{server.url}/p"), server.answer, [403]
    server.answer = lambda *request: statuses.pop() if statuses else answer(*request)
    assert (pack[0]["n"] in range(COUNT), statuses) == (True, [])
    statuses += [403] * 9
    with pytest.raises(packfmt.PackError, match="access is refused"):
        pack[COUNT - 1]


def test_a_failed_handshake_is_tried_again_and_a_wrong_certificate_is_not(server, tmp_path):
    pem = tmp_path / "both.pem"
    request = f"req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}".split()
    pem.write_bytes(subprocess.run(["openssl", *request, "-keyout", "-"], capture_output=True, check=True).stdout)
    context, finish, failures = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), server.finish_request, []
    context.load_cert_chain(pem)
    context.sni_callback = lambda *_: failures.pop() if failures else None

    def secured(connection, peer):
        with contextlib.suppress(OSError), context.wrap_socket(connection, server_side=True) as wrapped:
            finish(wrapped, peer)

    server.finish_request, url = secured, server.url.replace("http", "https") + "/p"
    with pytest.raises(packfmt.PackError, match=r"cannot be used.*certificate"):
        packfmt.open(url)
    pack = packfmt.open(url, storage_options={"ssl": ssl.create_default_context(cafile=pem)})
    failures += [ssl.ALERT_DESCRIPTION_INTERNAL_ERROR] * 3
    assert (count_in(pack), failures) == (COUNT, [])


def test_a_pack_streams_from_a_dataset_on_the_hub(server, tmp_path):
    pytest.importorskip("huggingface_hub")

    def described(path):
        kind, name = "file" if path.is_file() else "directory", path.relative_to(tmp_path).as_posix()
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": "0"}

    def answer(path, body):
        _, *found = re.split("/(resolve|tree|paths-info)/main/?", unquote(path.partition("?")[0]))
        if not found:
            return {"id": "lab/photos"}
        if found[0] == "paths-info":
            return [described(tmp_path / name) for name in parse_qs(body)["paths"] if (tmp_path / name).exists()]
        place = tmp_path / found[1]
        return place if found[0] == "resolve" else list(map(described, place.iterdir()))

    server.answer = answer
    settings = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    assert run_python("-c", EPOCH, "hf://datasets/lab/photos/p", env=os.environ | settings) == f"{COUNT}\n"
    assert 1 in server.ranges  # a request for one byte reads no further


def test_google_cloud_storage(server, tmp_path):
    pytest.importorskip("gcsfs")

    def answer(path, _):
        name = unquote(path.partition("/o/")[2].partition("?")[0])
        if "private" in path:
            return 403
        if "alt=media" in path or not name:
            return tmp_path / name if name else {"kind": "storage#objects"}
        size = (tmp_path / name).is_file() and (tmp_path / name).stat().st_size
        return {"name": name, "bucket": "bucket", "size": str(size)} if size else 404

    server.answer = answer
    settings = {"FSSPEC_GS": json.dumps({"token": "anon", "endpoint_url": server.url, "project": "made-up"})}
    settings |= {"FSSPEC_GCS": settings["FSSPEC_GS"], "STORAGE_EMULATOR_HOST": server.url, "NO_GCE_CHECK": "true"}
    settings["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # or it asks Google for the bucket's kind
    assert run_python("-c", EPOCH, "gs://bucket/p", env=os.environ | settings) == f"{COUNT}\n"
    with pytest.raises(AssertionError, match="access is refused"):
        run_python("-c", EPOCH, "gs://private/p", env=os.environ | settings)


def test_threads_do_not_share_a_connection_of_sftp(tmp_path):
    paramiko = pytest.importorskip("paramiko")
    number_pack(tmp_path / "p", COUNT, shard_size="2KiB")
    key, transports = paramiko.ECDSAKey.generate(), []

    class Anybody(paramiko.ServerInterface):
        def check_auth_password(self, name, password):
            return paramiko.AUTH_SUCCESSFUL

        def check_channel_request(self, kind, number):
            return paramiko.OPEN_SUCCEEDED

    class Files(paramiko.SFTPServerInterface):
        def stat(self, path):
            return paramiko.SFTPAttributes.from_stat(os.stat(path))

        def open(self, path, flags, attributes):
            handle = paramiko.SFTPHandle(flags)
            handle.readfile, handle.stat = open(path, "rb"), lambda: self.stat(path)  # noqa: SIM115
            return handle

    def serve():
        with contextlib.suppress(OSError):
            while True:
                transports.append(transport := paramiko.Transport(listener.accept()[0]))
                transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
                transport.start_server(threading.Event(), Anybody())

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        url = f"sftp://me:made-up@{HOST}:{listener.getsockname()[1]}{tmp_path}/p"
        settings = {"FSSPEC_SFTP": json.dumps({"look_for_keys": False, "allow_agent": False})}
        assert run_python("-c", EPOCH, url, env=os.environ | settings, timeout=60) == f"{COUNT}\n"
        listener.shutdown(socket.SHUT_RDWR)
    for transport in transports:
        transport.close()
    assert 1 < len(transports) <= 8
