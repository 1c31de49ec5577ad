"""``oddgraph serve`` as a subprocess on 127.0.0.1, driven by Chromium."""

import hashlib
import signal
import subprocess
import sys
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import oddgraph as og
from tests.web.transfers import MARKUP_ID, MARKUP_NOTE, make_transfers

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


class ServerProcess:
    def __init__(self, directory):
        self.input_path, self.store_path = directory / "transfers.csv", directory / "cases.db"
        make_transfers().write_csv(self.input_path)

    def start_process(self, port=0):
        flags = ["--store", self.store_path, "--http-port", str(port), "--top", "2", "--replicates", "0"]
        command = [sys.executable, "-m", "oddgraph", "serve", self.input_path, *flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = next(line for line in self.process.stdout if line.startswith("Open ")).split()[1]
        self.origin = self.url.partition("/?")[0]

    def stop_process(self):
        self.process.send_signal(signal.SIGINT)
        self.process.communicate()
        assert self.process.returncode == 0


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = ServerProcess(tmp_path_factory.mktemp("serve"))
    server.start_process()
    yield server
    server.stop_process()


@pytest.fixture
def page(browser, server):
    """The queue, with every case open. Teardown asserts that there was no error, dialog or external request."""
    store = og.CaseStore(server.store_path)
    for case_id in store.to_frame()["case_id"]:
        store.set_verdict(case_id, "open")
    page, unexpected_events = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: "Content Security Policy" in message.text and unexpected_events.append(message))
    page.on("pageerror", unexpected_events.append)
    page.on("dialog", lambda dialog: (unexpected_events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(server.origin) or unexpected_events.append(request.url))
    page.goto(server.url)
    yield page
    page.close()
    assert unexpected_events == []


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def write_note(page, note):
    press_keys(page, "n")
    page.keyboard.insert_text(note)
    press_keys(page, "Enter")


def test_a_request_without_the_token_is_rejected(browser, server):
    page = browser.new_page()
    for path in ("/", "/cases/C1", "/cases/C1/export", "/?token=wrong"):
        assert page.goto(server.origin + path).status == 403
        assert "transfers.csv" not in page.content()
    page.close()


def test_keys_set_verdicts_and_notes_in_the_queue(page, server):
    assert "token" not in page.url
    press_keys(page, "j", "c", "j", "d")
    write_note(page, MARKUP_NOTE)
    expect(page.locator("#C2 .latest-note")).to_have_text(MARKUP_NOTE)
    assert page.locator("[data-count]").all_text_contents() == ["0", "1", "1"]
    stored = og.CaseStore(server.store_path).to_frame()
    assert stored["verdict"].to_list() == ["confirmed", "dismissed"] and stored["note"][1] == MARKUP_NOTE
    page.reload()
    assert page.locator(".row-link").all_text_contents() == ["C1"]
    page.select_option("[name=verdict]:not(button)", "dismissed")
    expect(page.locator("#C2 .latest-note")).to_have_text(MARKUP_NOTE)
    assert page.locator("script").count() == 1 and page.locator("img").count() == 0


def test_a_case_expands_to_neighbours_and_leads_to_the_account_and_its_trace(page):
    press_keys(page, "j", "Enter")
    page.locator("[data-node=mule0]").click()
    page.locator(".expansion [data-node=a1]").wait_for()
    page.locator(".expansion [data-node^='<script>']").click()
    page.locator(".expansion h3").get_by_role("link", name=MARKUP_ID).click()
    expect(page.locator("h1")).to_have_text(MARKUP_ID)
    assert "45,370.00 in 5 rows" in page.locator(".facts").text_content()
    assert page.locator("#cases .row-link").all_text_contents() == ["C1"]
    page.locator("#counterparties tr", has_text="mule3").locator("[data-label=first]").click()
    expect(page.locator("#rows tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Trace forward").click()
    expect(page.locator(".trace-exits")).to_contain_text("sink")
    assert page.locator("script").count() == 1


def test_the_export_has_one_case_with_its_notes_hash_and_command(page, server):
    page.goto(server.origin + "/cases/C1")
    write_note(page, MARKUP_NOTE)
    expect(page.locator(".history .note").first).to_have_text(MARKUP_NOTE)
    with page.expect_download() as download:
        press_keys(page, "e")
    html = download.value.path().read_text("utf-8")
    assert hashlib.sha256(server.input_path.read_bytes()).hexdigest() in html and "oddgraph serve" in html
    assert "&lt;script&gt;alert(2)" in html and "45,370.00" in html and html.count('data-label="from"') == 10
    for text in ("<script", "ring0", ">a1<", "C2", "<a ", "http://", server.url.partition("token=")[2], "cases.db\n"):
        assert text not in html


def test_a_verdict_reranks_the_nodes(page, server):
    page.goto(server.origin + "/ranking?list=review")
    expect(page.locator("[data-stale]")).to_have_count(0)
    first_id = page.locator("[data-label=node]").first.text_content()
    press_keys(page, "j", "d")
    expect(page.locator("#ranking")).to_contain_text("the verdicts on 1 account")
    write_note(page, "known supplier")
    expect(page.locator("#message")).to_have_text("Note saved.")
    assert og.CaseStore(server.store_path).get_node_history(first_id).row(-1)[1:] == ("dismissed", "known supplier")
    page.reload()
    assert first_id not in page.locator("[data-label=node]").all_text_contents()


def test_pages_fit_a_narrow_screen(page, server):
    page.set_viewport_size({"width": 390, "height": 800})
    query = urlencode({"id": MARKUP_ID})
    for path in ("/", "/cases/C1", f"/node?{query}", f"/node/trace?{query}", "/ranking", "/search?q=mule", "/run"):
        assert page.goto(server.origin + path).ok
        right_edges = page.locator("td, h1").evaluate_all("cells => cells.map(c => c.getBoundingClientRect().right)")
        assert max(page.evaluate("document.documentElement.scrollWidth"), *right_edges) <= 390, path


def test_a_restart_keeps_verdicts_and_an_unsaved_note_and_changes_the_token(page, server):
    page.goto(server.origin + "/cases/C2")
    press_keys(page, "c")
    expect(page.locator(".verdict")).to_have_text("confirmed")
    old_url = server.url
    server.stop_process()
    write_note(page, "written offline")
    expect(page.locator("#message")).to_contain_text("Not saved")
    server.start_process(port=server.origin.rpartition(":")[2])
    assert page.request.get(old_url).status == 403
    assert page.request.get(server.url).ok
    press_keys(page, "n", "Enter")
    expect(page.locator(".history .note").first).to_have_text("written offline")
    press_keys(page, "u")
    expect(page.locator("#C2 .badge")).to_have_text(["unchanged", "confirmed"])
    expect(page.locator("#C2")).to_be_focused()
