"""A browser for the live page, and a stand-in server for states that are hard to bring about."""

import json
import os
import shutil
import threading
import time
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from selenium import webdriver

FOLDER = Path(__file__).parents[2] / "src/services/admin/page"
FLAGS = [
    *("--headless", "--disable-gpu", "--no-first-run", "--window-size=1280,800"),
    *("--disable-quic", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]
# Counts the polls, and shortens the pauses between them.
HURRY = """
    const [realTimeout, realFetch] = [setTimeout, fetch];
    Object.assign(window, { polls: 0, pending: 0, mostPending: 0 });
    window.setTimeout = (action, ms) => realTimeout(action, ms / 5);
    window.fetch = (...request) => {
        polls++;
        mostPending = Math.max(mostPending, ++pending);
        return realFetch(...request).finally(() => pending--);
    };
"""


class Page:
    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def open(self, url):
        self.driver.get(url)
        self.wait_for("#report:not([hidden])")

    def close(self):
        self.driver.get("about:blank")
        self.console()
        self.requests()

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def wait_for(self, selector, text=""):
        deadline = time.monotonic() + 60
        while not any(text in found for found in self.texts(selector)):
            assert time.monotonic() < deadline, self.find("body").text
            time.sleep(0.05)

    def wait_for_poll(self):
        """Until a status that was asked for after this call has been shown."""
        enough = self.run("return polls") + 2
        while self.run("return polls") < enough:
            time.sleep(0.05)

    @contextmanager
    def on_a_phone(self):
        phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        try:
            yield
        finally:
            self.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def console(self):
        """The messages since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        """The URLs asked for since the last call."""
        log = self.driver.get_log("performance")
        events = (json.loads(entry["message"])["message"] for entry in log)
        sent = (event for event in events if event["method"] == "Network.requestWillBeSent")
        return {event["params"]["request"]["url"] for event in sent}


def has_browser():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


@contextmanager
def start_browser():
    if not has_browser():
        pytest.skip("needs chromium and chromedriver on PATH")
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    # The tests' servers have certificates of their own making.
    options.accept_insecure_certs = True
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # Given a driver, Selenium never runs its manager, which downloads and sends statistics.
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": HURRY})
        yield Page(driver)


class StandInHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith("/behind/proxy/"):
            return self.send_error(404)
        self.path = self.path.removeprefix("/behind/proxy")
        if self.path != "/status.json":
            return super().do_GET()
        self.server.is_answering.wait()
        body = self.server.reason or json.dumps({"unix_time": time.time()} | self.server.status)
        with suppress(ConnectionError):
            self.send_response(self.server.code)
            self.send_header("Content-Type", "text/plain" if self.server.reason else "text/json")
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def start_stand_in():
    """Serves the page under a path prefix. Tests set its `status`, or its `code` and `reason`."""

    def handler(*request):
        return StandInHandler(*request, directory=FOLDER)

    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/behind/proxy/"
        server.status, server.code, server.is_answering = status(), 200, threading.Event()
        server.reason = ""
        server.is_answering.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.is_answering.set()
            server.shutdown()


RATES = {"elements_per_second": 1200, "bytes_per_second": 3.4e6}


def status(**fields):
    counts = ["workers_present", "running_epochs", "trainers", "finished_epochs"]
    lists = ["workers", "jobs", "snapshots", "ended_epochs", "warnings", "history"]
    return {
        **{"role": "dispatcher", "address": "localhost:5050", "uptime_seconds": 5, "problem": ""},
        **{name: [] for name in lists},
        "headline": "No job is running",
        "totals": dict.fromkeys(counts, 0) | RATES,
    } | fields


def job(number, kind, **fields):
    return {
        **{"id": number, "job_id": number, "name": "", "dataset_id": "1000", "epoch": 1},
        **{"sharding": "OFF", "trainers": 1, "tasks": 2, "tasks_measured": 2, "queue_fill": 0},
        **RATES,
        "verdict": {"kind": kind, "summary": "", "remedy": ""},
    } | fields


def worker(address, state="PRESENT", tags=(), **load):
    """TensorFlow's, unless it has a load."""
    idle = {"queued_bytes": 0, "queue_limit_bytes": 0, "tasks_waiting": 0} | RATES
    return {
        **{"address": address, "state": state, "is_feedline": bool(load), "tags": tags},
        **{"tasks": 1, "seconds_since_heartbeat": 0.5},
        **({"load": idle | load} if load else {}),
    }


def snapshot(path, state, **fields):
    counts = ["streams_open", "streams_done", "splits_dealt", "units_redone", "elements", "bytes"]
    return {"path": path, "state": state, "note": ""} | dict.fromkeys(counts, 0) | fields


def ended(number, outcome, **fields):
    counts = {"id": number, "job_id": number, "epoch": 0, "unix_time": number, "seconds": 2}
    return counts | {"name": "", "outcome": outcome, "error": ""} | fields
