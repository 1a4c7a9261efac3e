"""nginx with `limit_req`, on loopback, for the tests and the benchmark."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests import servers

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log error.log crit;
events {{ worker_connections 4096; }}
http {{
    log_format brief '$msec $status';
    access_log access.log brief;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    keepalive_requests 1000000;
    limit_req_zone $server_port zone=all:1m rate={rate}r/s;
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        root "{folder}";
        location / {{ try_files /page =404; }}
        limit_req zone=all {burst}; limit_req_status {status};
    }}
}}
"""


class Site(NamedTuple):
    base: str
    log: Path

    def times(self, served):
        """When each request was served, or else refused."""
        lines = [line.split() for line in self.log.read_text().splitlines()]
        return [float(time) for time, status in lines if (status == "200") == served]


@contextmanager
def limited_nginx(rate, burst=0, status=429):
    """Every path is a page. A request over the rate and its burst is refused at once."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), servers.free_port()
        (folder / "page").write_text("page")
        burst = f"burst={burst} nodelay" if burst else ""
        config = _CONFIG.format(rate=rate, port=port, folder=folder, burst=burst, status=status)
        (folder / "nginx.conf").write_text(config)
        command = [servers.NGINX, "-p", folder, "-e", "error.log", "-c", "nginx.conf"]
        with servers.serving(command, port):
            yield Site(f"http://127.0.0.1:{port}", folder / "access.log")
