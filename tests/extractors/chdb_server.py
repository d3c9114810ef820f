"""ClickHouse's current engine behind its HTTP interface's bare bones. Runs in the environment that has chdb."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from chdb.session import Session


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        query = self.rfile.read(int(self.headers["Content-Length"])).decode()
        try:
            status, body = 200, session.query(query, "JSONCompact").bytes()
        except Exception as error:
            status, body = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    session = Session(sys.argv[2])
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
