"""The real W&B client, in a home of its own. Its only server is the one below, on this machine."""

import gzip
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import wandb
from wandb.sdk.lib import wbauth

from dddmvc.audio.decode import load
from dddmvc.training.wandb_login import wandb_mode
from tests.helpers import dddmvc, logged

KEY = "0" * 40


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
        if name != "WANDB_SERVICE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.chdir(tmp_path)
    wandb.teardown()
    yield
    wandb.teardown()


def command(*arguments, **environment):
    line = [sys.executable, "-m", "wandb", *arguments]
    subprocess.run(line, env=os.environ | environment, check=True, timeout=120)
    wandb.teardown()


def test_the_mode_follows_wandbs_own_login_and_settings():
    assert wandb_mode() == "offline"
    wbauth.write_netrc_auth(host=wandb.Settings().base_url, api_key=KEY)  # All that `wandb login` stores.
    assert wandb_mode() == "online"
    command("offline")
    assert wandb_mode() == "offline"
    command("disabled")
    assert wandb_mode() == "disabled"


class Server(BaseHTTPRequestHandler):
    """Keeps one run's history as W&B does: lines are written at the offset that the client gives."""

    def do_POST(self):
        body, run = self.rfile.read(int(self.headers["Content-Length"])), self.server
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        if written := request.get("files", {}).get("wandb-history.jsonl"):
            run.history[written["offset"] :] = written["content"]
        bucket = {
            "id": "1",
            "name": "run",
            "project": {"id": "1", "name": "dddmvc", "entity": {"id": "1", "name": "me"}},
            "config": "{}",
            "summaryMetrics": "{}",
            "wandbConfig": '{"t": 1}',
            "historyLineCount": len(run.history),
            "historyTail": json.dumps(run.history[-1:]),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "eventsTail": "[]",
        }
        data = {
            "upsertBucket": {"bucket": bucket},
            "model": {"bucket": bucket if run.history else None},
            "createRunFiles": {"files": []},
        }
        run.config |= json.loads((request.get("variables") or {}).get("config") or "{}")
        reply = json.dumps({"data": data}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as running:
        running.history, running.config = [], {}
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running
        running.shutdown()


def test_a_bare_sync_uploads_the_whole_history_of_a_resumed_offline_run(tiny, trained, tmp_path, server):
    for steps in (2, 4, 4):
        dddmvc("train", *tiny, "--parts", trained, "--output=run", "--trainer.max_steps", steps)
    wandb.teardown()
    stage = tmp_path / "run" / "dddm"
    launches = sorted(stage.glob("wandb/offline-run-*"))
    assert [launch.name.rpartition("-")[2] for launch in launches] == [(stage / "wandb-id").read_text()] * 2

    command("sync", "--yes", WANDB_BASE_URL=f"http://127.0.0.1:{server.server_port}", WANDB_API_KEY=KEY)
    rows = list(map(json.loads, server.history))
    assert [row["_step"] for row in rows] == list(range(len(rows)))
    losses = [row["train/loss"] for row in rows if "train/loss" in row]
    assert len(losses) == 4
    assert losses == pytest.approx(logged(stage, "train/loss"))
    assert {"model", "data", "trainer"} <= server.config.keys()
    last = {name: value for row in rows for name, value in row.items()}
    assert {"train/alpha", "train/beta", "val/prior", "speed/speech_per_second"} <= last.keys()
    media = launches[-1] / "files"
    assert len(load(media / last["val/audio/converted"]["path"])) >= 32 * 320
    assert (media / last["val/pictures"]["path"]).read_bytes().startswith(b"\x89PNG")
