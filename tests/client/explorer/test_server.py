import html
import json
import re
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from urllib.parse import urljoin, urlsplit

import pytest

from gradledger.explorer import write_report
from gradledger_base.web import MAX_CONNECTIONS
from gradledger_chaincode.learning import keys
from gradledger_chaincode.learning.keys import Slot
from gradledger_network.admin.founding import found_network
from tests.support.cli import GRADLEDGER, run
from tests.support.forge import transactions
from tests.support.forge.ledgers import ORGS, small_spec
from tests.support.histories import History
from tests.support.pages import MARKUP, request, serving


def crawl(url):
    """Every page that links lead to."""
    pages, queue = {}, ["/"]
    for target in queue:
        response = request(url, target)
        assert response.status == 200, target
        pages[target] = response.text
        links = {
            urljoin(target, html.unescape(link)).partition("#")[0]
            for link in re.findall(r'<a [^>]*href="(.*?)"', response.text)
        }
        queue += sorted(links.difference(queue))
    return pages


def test_every_link_works_and_markup_stays_text(url):
    pages = crawl(url)
    assert {"/job/first", "/block/0", "/transaction/0/0", "/transactions?page=2"} <= pages.keys()
    assert not any("<script" in page or "<img src=x" in page for page in pages.values())
    assert MARKUP in html.unescape(pages["/job/second"])
    assert pages["/transactions?only=invalid"].count("MVCC_READ_CONFLICT") == 1


def test_every_transaction_of_real_fabric_is_decoded(shared):
    with serving(shared / "fabric-blocks") as url:
        pages = crawl(url)
    assert sum(target.startswith("/transaction/") for target in pages) == 242


def test_search_finds_ids_hashes_names_and_digests(url, export):
    report = json.loads(run("audit", export, "--json").stdout)
    transaction, job = report["transactions"][20], report["jobs"][0]
    for text, link in [
        (transaction["tx_id"][:10].upper(), f"/transaction/{transaction['block']}/{transaction['index']}"),
        (report["head"], f"/block/{report['height'] - 1}"),
        ("7", "/block/7"),
        ("FIRS", "/job/first"),
        ("org3", "/transactions?org=org3"),
    ]:
        assert f'href="{link}"' in request(url, f"/search?q={text}").text
    assert "cosignature/first/org1" in request(url, f"/search?q={job['release']['model']}").text
    assert "Nothing matches" in request(url, "/search?q=%ff%00nowhere").text


@pytest.mark.parametrize(
    "target",
    [
        "/block/999",
        "/block/-1",
        "/block/%C2%B2",
        "/transaction/0/1",
        "/job/x",
        "/blocks?page=0",
        "/../export.json",
    ],
)
def test_what_does_not_exist_is_not_found(url, target):
    assert request(url, target).status == 404


def test_it_is_read_only_and_answers_only_to_its_own_name(url):
    assert urlsplit(url).hostname == "127.0.0.1"
    assert "default-src 'none'" in request(url, Host="localhost:9").headers["Content-Security-Policy"]
    for host in ("example.org", "127.0.0.1.example.org", "localhost@example.org", ""):
        response = request(url, Host=host)
        assert (response.status, "Audit" in response.text) == (403, False)
    assert {request(url, method=method).status for method in ("POST", "PUT", "DELETE")} == {501}


def test_only_the_printed_address_opens_it(url):
    token = urlsplit(url).query
    for target in ("/", "/job/first", "/?token=", "/?token=%ff%C3%A9", f"/?{token[:-1]}"):
        response = request(url, target, Cookie="other=é")
        assert (response.status, "first" in response.text, response.headers["Set-Cookie"]) == (
            403,
            False,
            None,
        )
    cookie = request(url, f"/?{token}", Cookie="").headers["Set-Cookie"].partition(";")[0]
    assert request(url, "/job/first", Cookie=f"other=1; {cookie}").status == 200


def test_batches_witnesses_and_two_faces_are_shown(tmp_path):
    history = History(found_network(tmp_path / "network", small_spec()))
    spec = history.start("fast", format=2)
    history.batches(spec)
    pushes = history.pushes["fast"]
    other = pushes.text(Slot(1, 0, "org2"), history.tensor())
    history.push(spec, [1, 2, 3])
    batched = history.batches(spec, ["org1", "org2"])
    history.witness(spec, "org2", other)
    witnessed = history.witness(spec, "org3", pushes.texts[Slot(1, 0, "org3")])
    junk = {keys.batch("fast", Slot(9, 0, "org1"), 9): json.dumps({"signed": MARKUP}).encode()}
    stale = transactions.keys("learning", reads=[(keys.job("fast"), None)], writes=junk)
    assert history.ledger.commit(history.ledger.transaction(stale)) == ["MVCC_READ_CONFLICT"]
    export = history.export(tmp_path / "export")
    model = json.loads(pushes.texts[Slot(2, 0, "org2")])["tensors"]["model"]
    with serving(export) as url:
        pages = crawl(url)
        for text in (model, keys.update("fast", Slot(2, 0, "org2"))):
            assert f'href="/transaction/{batched}/1"' in request(url, f"/search?q={text}").text
    assert not any("<script" in page for page in pages.values())
    assert f'href="/transaction/{batched}/1#round-2"' in pages["/job/fast"]
    assert f"org3, round 1: committed by a witness in block {witnessed}" in pages["/job/fast"]
    assert model in pages[f"/transaction/{batched}/1"].partition('id="round-2"')[2]
    assert "org3, round 1, phase 0" in pages[f"/transaction/{witnessed}/0"]
    write_report(export, tmp_path / "report.html")
    for page in (pages["/"], pages["/job/fast"], (tmp_path / "report.html").read_text()):
        assert "org2 is two-faced in job fast" in page


def test_idle_connections_hold_up_nobody_and_are_capped(export):
    with serving(export) as url, ExitStack() as stack:
        address = "127.0.0.1", urlsplit(url).port
        stack.enter_context(socket.create_connection(address))
        assert request(url).status == 200
        idle = [stack.enter_context(socket.create_connection(address, 5)) for _ in range(MAX_CONNECTIONS + 1)]
        assert idle[-1].recv(1) == b""


def test_a_block_that_changes_after_the_audit_is_not_shown(export, tmp_path):
    copy = shutil.copytree(export, tmp_path / "copy")
    file = copy / "blocks" / "2.block"
    with serving(copy) as url:
        file.write_bytes(file.read_bytes().replace(b"purpose", b"PURPOSE"))
        response = request(url, "/transaction/2/1")
    assert (response.status, "PURPOSE" in response.text) == (409, False)


@pytest.mark.parametrize("broken", [0, 9])
def test_a_failed_audit_still_has_its_report_and_pages(export, tmp_path, broken):
    copy = shutil.copytree(export, tmp_path / "copy")
    (copy / "blocks" / f"{broken}.block").write_bytes(b"\xff")
    run("audit", copy, "--html", tmp_path / "report.html", status=1)
    with serving(copy) as url:
        for page in (crawl(url)["/"], (tmp_path / "report.html").read_text()):
            assert "Audit failed" in page
            assert f"block {broken}" in page


def test_the_command_prints_its_address_and_stops_on_ctrl_c(export):
    with subprocess.Popen([*GRADLEDGER, "explore", export, "--json"], stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert "Audit passed" in request(url).text
            assert "choose another" in run("explore", export, "--port", urlsplit(url).port, status=2).stderr
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_a_report_needs_a_folder_that_exists(export, tmp_path):
    assert "there is no folder" in run("audit", export, "--html", tmp_path / "no" / "x.html", status=2).stderr


def test_a_broken_chain_explains_its_block_its_jobs_and_its_pins(export, tmp_path):
    head = json.loads(run("audit", export, "--json").stdout)["head"]
    copy = shutil.copytree(export, tmp_path / "copy")
    (copy / "blocks" / "18.block").write_bytes(b"\xff")
    with serving(copy, head=head.upper()) as url:
        pages = crawl(url)
    assert "not met" in pages["/"] and head in pages["/"]
    assert "check 1, that no block is missing" in pages["/block/18"]
    assert "what became of this job is not known" in pages["/job/second"]
    assert "not verified" in pages["/model/first"] and 'badge good">verified' not in pages["/model/first"]


def test_a_report_on_one_job_says_that_others_fail(failed, tmp_path):
    assert write_report(failed, tmp_path / "report.html", job="sums").ok
    page = (tmp_path / "report.html").read_text()
    for words in (
        "Audit passed",
        "The chain is sound",
        "Outside this verdict, these jobs fail their audit: gaps",
    ):
        assert words in page


def test_a_report_shows_the_rounds_that_went_wrong_and_keeps_settings_as_text(tmp_path):
    history = History(found_network(tmp_path / "network", small_spec()))
    spec = history.start("late", format=2, rounds=250, settings={MARKUP: {MARKUP: "\u202e"}})
    history.train(spec, range(1, 245))
    history.train(spec, range(245, 252), ORGS[:3])
    history.release(spec, ORGS[:3])
    write_report(history.export(tmp_path / "export"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "org4, round 245: missing" in page and "shows rounds 241 to 250 of 250" in page
    assert "<script" not in page and "\u202e" not in page and "\\u202e" in page
