"""Verifies hook's deliveries, and handles each event once."""

import os
import sqlite3
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

webhook = Webhook(os.environ["ENDPOINT_SECRET"])
database = sqlite3.connect("receiver.sqlite")
database.execute("CREATE TABLE IF NOT EXISTS handled (id TEXT PRIMARY KEY)")


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        try:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            event = webhook.verify(body, dict(self.headers))
        except (WebhookVerificationError, ValueError):
            return self.send_error(401)

        # The id and the work are one transaction, so a retry does the work once or not at all.
        with database:
            is_new = database.execute("INSERT OR IGNORE INTO handled VALUES (?)", [event["id"]]).rowcount
            if is_new:
                print("handled", event["id"], repr(event["type"]), flush=True)
        self.send_response(204)
        return self.end_headers()


HTTPServer(("127.0.0.1", int(os.environ.get("PORT", 3000))), Handler).serve_forever()
