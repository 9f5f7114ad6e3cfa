"""Runs inside a workspace, as a user's server would: inner_server.py PORT."""

import base64
import hashlib
import json
import os
import sys
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_CLOSE = 8


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        name = urlsplit(self.path).path.rpartition("/")[2]
        if self.headers["upgrade"]:
            self._echo_frames()
        elif name == "stream":
            self._stream()
        elif "." in name:
            super().do_GET()
        else:
            self.do_POST()

    def do_POST(self):
        """Describes the request, with the status and the headers that its query asks for."""
        wanted = dict(parse_qsl(urlsplit(self.path).query))
        facts = {"path": self.path, "headers": dict(self.headers), "body": self._body().decode()}
        facts["method"] = self.command
        body = json.dumps(facts).encode()
        self._start(int(wanted.pop("status", 200)), wanted | {"content-length": len(body)})
        self.wfile.write(body)

    def do_PROPFIND(self):
        self.do_POST()

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _body(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        while self.headers["transfer-encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        return body

    def _stream(self):
        """The second line waits for a file, which the reader makes once it has the first."""
        self._start(200, {"connection": "close"})
        self.wfile.write(b"first\n")
        while not os.path.exists("go-on"):
            time.sleep(0.02)
        os.remove("go-on")
        self.wfile.write(b"second\n")

    def _echo_frames(self):
        proof = hashlib.sha1((self.headers["sec-websocket-key"] + _GUID).encode()).digest()
        headers = {"upgrade": "websocket", "connection": "upgrade"}
        if protocol := self.headers["sec-websocket-protocol"]:
            headers["sec-websocket-protocol"] = protocol
        self._start(101, headers | {"sec-websocket-accept": base64.b64encode(proof).decode()})
        self.close_connection = True
        while head := self.rfile.read(2):
            short = head[1] & 127
            long = self.rfile.read({126: 2, 127: 8}.get(short, 0))
            mask, data = self.rfile.read(4), self.rfile.read(int.from_bytes(long) or short)
            plain = bytes(byte ^ mask[at % 4] for at, byte in enumerate(data))
            self.wfile.write(bytes([head[0], short]) + long + plain)
            if head[0] & 15 == _CLOSE:
                return


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
