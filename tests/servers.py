"""Real servers on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

MANUAL = Path("/usr/share/doc/python3.11/html")
NGINX = shutil.which("nginx", path=os.environ.get("PATH", "") + os.pathsep + "/usr/sbin")
REDIS = shutil.which("redis-server") or shutil.which("valkey-server")

VALKEY = os.environ.get("FETCHCACHE_TEST_VALKEY") or shutil.which("valkey-server")

_NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{ worker_connections 4096; }}
http {{
    types {{ text/html html; text/plain txt py; }}
    log_format brief '$request_uri';
    access_log access.log brief;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    keepalive_requests 1000000; sendfile on; tcp_nopush on;
    server {{ listen 127.0.0.1:{port} backlog=4096; root "{root}"; }}
}}
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, port, **options):
    """Run `command` for the length of a block, once it listens on `port`."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) as process:
        try:
            wait_for(lambda: is_listening(port), command[0])
            yield process
        finally:
            process.kill()


@contextmanager
def nginx(root):
    """Yields the base URL, and the path of a log with one line for each request."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        (folder / "nginx.conf").write_text(_NGINX_CONFIG.format(port=port, root=root))
        with serving([NGINX, "-p", folder, "-e", "error.log", "-c", "nginx.conf"], port):
            yield f"http://127.0.0.1:{port}", folder / "access.log"


@contextmanager
def redis(*settings, port=None, program=None):
    """Yields the port and the process."""
    port = port or free_port()
    command = [program or REDIS, "--bind", "127.0.0.1", "--port", port, "--save", "", *settings]
    with tempfile.TemporaryDirectory() as folder, serving(command, port, cwd=folder) as process:
        yield port, process


@contextmanager
def redis_over_tls():
    """Yields a URL, which names the authority that signed the server's certificate."""
    import trustme

    with tempfile.TemporaryDirectory() as folder:
        authority, port = trustme.CA(), free_port()
        trusted, own = f"{folder}/authority.pem", f"{folder}/server.pem"
        authority.cert_pem.write_to_path(trusted)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
        files = ("--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no")
        with redis("--port", 0, "--tls-port", port, *files, port=port):
            yield f"rediss://127.0.0.1:{port}?ssl_ca_certs={trusted}"


@contextmanager
def redis_cluster():
    """Yields the port of one of three nodes."""
    from redis import Redis

    with ExitStack() as stack:
        nodes = []
        for first, last in ((0, 5460), (5461, 10922), (10923, 16383)):
            bus = free_port()
            port, _ = stack.enter_context(redis("--cluster-enabled", "yes", "--cluster-port", bus))
            node = stack.enter_context(Redis("127.0.0.1", port))
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            for other in nodes:
                other.execute_command("CLUSTER", "MEET", "127.0.0.1", port, bus)
            nodes.append(node)

        def is_up(node):
            return "state:ok" in str(node.execute_command("CLUSTER", "INFO"))

        wait_for(lambda: all(map(is_up, nodes)), "the cluster")
        yield port
