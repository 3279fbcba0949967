"""Writes a stored sample. Add one for each new format version, and never remake one that was released.

    python -m tests.formats.make_sample tests/formats/sample-3.tar.xz

Its keys guard nothing, and its certificates last a century.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

from gradledger import datasets, doping
from gradledger.exchange.exporting import export_ledger
from gradledger.exchange.serving import serve
from gradledger.ledger import handover
from gradledger.org import Admin
from gradledger.session import Session
from gradledger_network.admin import authority
from gradledger_network.host.ports import pick_ports
from gradledger_network.layout.passphrases import PASSPHRASE_FILE
from gradledger_network.layout.spec import parse_spec
from tests.formats.documents import write_documents
from tests.formats.jobs import write_jobs
from tests.support.blood import histories
from tests.support.networks import running_network


def write_sample(root):
    # A tensor port makes network.json version 2, and a change of nodes does the same for a proposal.
    spec = parse_spec({"organisations": ["org1", {"name": "org2", "tensor_port": pick_ports(1)[0]}]})
    with running_network(root / "network", spec=spec) as folder:
        write_jobs(folder, root)
        write_documents(root)
        admin = Admin(folder.path, "org2")
        [proposal] = admin.add_node("orderer")["proposals"]
        shutil.move(proposal, root / "documents/add-orderer.json")
        shutil.rmtree(admin.export_trainer(root / "trainer"))
        with Session(folder.path, "org2", role="admin") as session:
            handover.send_update_keys(session)
            datasets.forget(session, "rows", "private-person-7", "person")
        with Session(folder.path, "org1") as session, Session(folder.path, "org2") as other, serve(other):
            doping.submit(session, histories(athletes=1))
            export_ledger(session, root / "export", everything=True)
        (root / "passphrase").write_text("this guards nothing")
        with patch.dict(os.environ, {PASSPHRASE_FILE: str(root / "passphrase")}):
            Admin(folder.path, "auditor").lock()
    # These alone name places on this machine.
    for name in "run", "logs":
        shutil.rmtree(folder.path / name)
    for path in folder.path.glob("private/*/learning/main/datasets/*.json"):
        stored = json.loads(path.read_bytes())
        path.write_text(json.dumps(stored | {"path": Path(stored["path"]).name}))
    assert not [path for path in root.rglob("*") if path.is_file() and bytes(root) in path.read_bytes()]


if __name__ == "__main__":
    period = authority._period
    with (
        patch.object(authority, "_period", lambda _: period(36_500)),
        tempfile.TemporaryDirectory() as scratch,
    ):
        write_sample(Path(scratch))
        with tarfile.open(sys.argv[1], "x:xz") as archive:
            archive.add(
                scratch, ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
            )
