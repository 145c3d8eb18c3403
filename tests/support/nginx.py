"""Real nginx on loopback, with TLS and no privileges."""

import shutil
from contextlib import contextmanager

from support import program
from support.processes import running

_AROUND = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {tls.cert_file}; ssl_certificate_key {tls.key_file};
        {locations}
    }}
}}
"""


@contextmanager
def nginx(folder, port, tls, locations):
    command = shutil.which("nginx", path="/usr/sbin") or program("nginx")
    (folder / "nginx.conf").write_text(_AROUND.format(port=port, tls=tls, locations=locations))
    with running([command, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port) as server:
        yield server
