"""The server's access rules, and what it leaves on disk when it is killed."""

import http.client
import itertools
import json
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from gpuinvariants.io.labels import read_labels, read_review_hash
from gpuinvariants.io.results import read_run
from gpuinvariants.labeling.session import open_review_session
from tests.labeling.review_page import wait_until


def create_label_edit(particle_id, label, previous_label=""):
    return {"type": "SetLabels", "changes": [[[0, particle_id], previous_label, label]]}


def test_unauthorized_and_malformed_requests_change_nothing(directory, server):
    assert urlsplit(server.url).hostname == "127.0.0.1"
    edit = create_label_edit(0, "x")
    assert server.send_edit(edit, Origin="http://other.example")[0] == 403
    assert server.send_edit(edit, Host="other.example")[0] == 403
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
    connection.request("POST", "/guess/edits/0", json.dumps(edit))
    assert connection.getresponse().status == 403
    for body in ([], {"type": "Other"}, create_label_edit(0, 1), create_label_edit(99999, "x")):
        assert server.send_edit(body)[0] in (400, 409)
    (directory / "notes.txt").write_text("private")
    for route in ("../server.py", "results/0/notes.txt", "results/0/../result/report.html", "results/0/fields/9"):
        assert server.send_request(route=route)[0] == 404
    assert read_labels(directory) == {}
    assert server.send_edit(edit)[0] == 200
    assert read_labels(directory) == {0: "x"}


def test_kill_during_edits_loses_no_saved_edit(directory, server):
    saved_labels = [""]

    def send_edits():
        with suppress(OSError, http.client.HTTPException):
            for label in map(str, itertools.count()):
                assert server.send_edit(create_label_edit(0, label, saved_labels[-1]))[0] == 200
                saved_labels.append(label)

    thread = threading.Thread(target=send_edits)
    thread.start()
    wait_until(lambda: len(saved_labels) > 10)
    server.kill()
    thread.join()
    label = read_labels(directory)[0]
    assert int(label) - int(saved_labels[-1]) in (0, 1)  # the last edit can be saved without its response
    with open_review_session(directory):
        pass
    assert read_run(directory)["review"]["sha256"] == read_review_hash(directory)


def test_format_1_labels_are_shown(tmp_path):
    stored_result = Path(__file__).parent.parent / "stored/format-1/results/hour"
    with open_review_session(shutil.copytree(stored_result, tmp_path / "hour")) as session:
        assert [row.label for row in session.get_update(0).particles] == ["Birke, größer", "dust"]


def test_bad_arguments_are_errors(directory, tmp_path, run_cli):
    assert "has no particle 9999" in run_cli("label", directory, "--go-to", 9999, fails=True)
    (tmp_path / "empty").mkdir()
    assert "analyze" in run_cli("label", tmp_path / "empty", fails=True)
