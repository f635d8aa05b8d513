"""A real MinIO on the loopback address, and a proxy before it that adds delay and faults. The benchmarks use both."""

import contextlib
import http.client
import json
import os
import secrets
import socket
import struct
import subprocess
import threading
import time
import weakref
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST, KEY, SECRET = "127.0.0.1", "made-up-key", "made-up/secret+0123456789"
PRIVATE, PUBLIC = "private", "public"


def environment(endpoint):
    """With these, a client finds no settings of the machine's, and asks no other address."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "no_proxy": HOST,
        "NO_PROXY": HOST,
    }


def inherited_settings():
    """The variables that must go before `environment` is set."""
    return [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]


@contextlib.contextmanager
def minio(program, folder):
    """Gives the port. There are two buckets, of which anybody may read one."""
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    for bucket in (PRIVATE, PUBLIC):
        os.makedirs(f"{folder}/data/{bucket}", exist_ok=True)
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    settings |= {"HOME": str(folder), "MINIO_API_REQUESTS_MAX": "1000", "MINIO_API_ODIRECT": "off"}
    command = [program, "server", f"{folder}/data", "--address", f"{HOST}:{port}", "--quiet"]
    with open(f"{folder}/log", "w") as log, subprocess.Popen(command, env=settings, stdout=log, stderr=log) as server:
        try:
            _wait_until_ready(server, port)
            _make_public(port)
            yield port
        finally:
            server.kill()


def files_at(port):
    """A client of the tests' own, which does not pass the proxy."""
    import s3fs

    where = {"endpoint_url": f"http://{HOST}:{port}", "client_kwargs": {"region_name": "us-east-1"}}
    return s3fs.S3FileSystem(key=KEY, secret=SECRET, config_kwargs={"proxies": {}}, use_listings_cache=False, **where)


def _wait_until_ready(server, port):
    for _ in range(600):
        assert server.poll() is None, "MinIO has ended"
        with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
            connection.request("GET", "/minio/health/cluster")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.1)
    raise TimeoutError("MinIO did not start")


def _make_public(port):
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{PUBLIC}/*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    files_at(port).call_s3("put_bucket_policy", Bucket=PUBLIC, Policy=policy)


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None, a status, or the name of one of `_Handler`'s faults."""

    request_queue_size = 1024
    daemon_threads = False  # so that closing the server waits for them

    def __init__(self, store_port, delay=0.0):
        super().__init__((HOST, 0), _Handler)
        self.store_port, self.delay, self.fault = store_port, delay, lambda method, path: None
        self.url, self.prefix = f"http://{HOST}:{self.server_port}", secrets.token_hex(4)
        self.requests, self.sizes, self.waiting, self.most_at_once = [], [], [], 0
        self._connections = weakref.WeakSet()
        self._serving = threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True)
        self._serving.start()

    def __exit__(self, *_):
        self.shutdown()
        self._serving.join()
        for connection in list(self._connections):  # clients keep idle ones open, and each has a thread here
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def process_request(self, request, address):
        self._connections.add(request)
        super().process_request(request, address)

    def s3(self, name):
        return f"s3://{PUBLIC}/{self.prefix}/{name}"

    def http(self, name):
        return f"{self.url}/{PUBLIC}/{self.prefix}/{name}"

    def forget(self):
        self.requests, self.sizes, self.most_at_once = [], [], 0

    def handle_error(self, request, address):
        pass  # clients hang up when they are cancelled or killed


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.server.store_port)) as self.store:
            super().handle()

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        fault = proxy.fault(self.command, self.path)
        proxy.waiting.append(1)
        proxy.most_at_once = max(proxy.most_at_once, len(proxy.waiting))
        time.sleep(proxy.delay)
        proxy.waiting.pop()
        if isinstance(fault, int):
            self.answer(fault, [("Content-Length", "0")])
        elif fault == "silence":
            self.rfile.read()
            self.close_connection = True
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        else:
            dropped = ("expect", {"no ranges": "range", "no login": "authorization"}.get(fault))
            headers = {name: value for name, value in self.headers.items() if name.lower() not in dropped}
            self.store.request(self.command, self.path, body or None, headers)
            self.pass_on(self.store.getresponse(), fault if self.command == "GET" else None)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def pass_on(self, response, fault):
        headers = [pair for pair in response.getheaders() if pair[0].lower() != "transfer-encoding"]
        if fault not in ("cut", "short", "flip") and not response.chunked:
            self.server.sizes.append(response.length if self.command == "GET" else 0)
            self.answer(response.status, headers)
            while piece := response.read1(1 << 20):
                self.wfile.write(piece)
            response.close()
            return
        body = bytearray(response.read())
        if fault == "flip" and response.status == 206:
            body[len(body) // 2] ^= 1
        sent = body[: len(body) // 2] if fault in ("cut", "short") and response.status == 206 else body
        size = len(sent) if fault == "short" else len(body)  # a short body does not even say so
        self.answer(response.status, [*(p for p in headers if p[0] != "Content-Length"), ("Content-Length", str(size))])
        self.wfile.write(sent)
        self.close_connection = len(sent) < size

    def answer(self, status, headers):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
