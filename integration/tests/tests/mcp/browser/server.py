"""Serves a folder on a port, with the answers that files cannot give."""

import functools
import http.server
import sys
import threading
import urllib.parse


class Handler(http.server.SimpleHTTPRequestHandler):
    def answer(self, status, body, length=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Type": "text/plain", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        path, _, query = self.path.partition("?")
        query = urllib.parse.unquote(query)
        if path == "/hang":
            threading.Event().wait()
        elif path == "/to":
            self.answer(302, b"", Location=query)
        elif path == "/login":
            self.answer(200, b"welcome", Set_Cookie="session=sesame-1234; HttpOnly; SameSite=Strict")
        elif path == "/private.csv":
            is_known = "sesame-1234" in self.headers.get("Cookie", "")
            self.answer(200 if is_known else 403, b"a,b\n1,2\n")
        elif path == "/attachment":
            self.answer(200, b"attached", Content_Disposition=f'attachment; filename="{query}"')
        elif path == "/large.bin":
            self.answer(200, bytes(4 << 20))
        elif path == "/broken.bin":
            self.answer(200, bytes(5000), length=10000)
        else:
            super().do_GET()


server = http.server.ThreadingHTTPServer(
    ("127.0.0.1", int(sys.argv[2])), functools.partial(Handler, directory=sys.argv[1])
)
print("Serving on", server.server_port, flush=True)
server.serve_forever()
