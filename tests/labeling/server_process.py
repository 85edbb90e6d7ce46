"""A review server in its own process."""

import http.client
import json
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit


class Server:
    def __init__(self, process):
        self.process = process
        self.url = process.stdout.readline().strip()

    def send_request(self, method="GET", route="", body=None, **headers):
        """Return the status and the body."""
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc)
        connection.request(method, urlsplit(self.url).path + route, body, headers)
        response = connection.getresponse()
        return response.status, response.read()

    def send_edit(self, edit, **headers):
        return self.send_request("POST", "edits/0", json.dumps(edit), **headers)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def run_server(*arguments):
    command = [sys.executable, "-m", "gpuinvariants", "label", *arguments, "--no-browser", "--backend", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.kill()
