"""Passes requests between two loopback ports. The third write of the lock gets through, and is answered with a 500."""

import itertools
import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

writes = itertools.count(1)


class Proxy(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server = HTTPConnection("127.0.0.1", int(sys.argv[2]))
        server.request(self.command, self.path, body, dict(self.headers))
        answer = server.getresponse()
        if self.command == "PUT" and self.path.endswith("writer.lock") and next(writes) == 3:
            self.send_error(500)
            print("failed", flush=True)
            return
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.read())

    do_GET = do_HEAD = do_PUT = do_DELETE = forward


proxy = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Proxy)
print("ready", flush=True)
proxy.serve_forever()
