"""Run one chaincode as a service, until it is sent SIGTERM."""

import argparse
import logging
import signal
from pathlib import Path

from gradledger_chaincode import CHAINCODES, load_contract
from gradledger_chaincode.shim.server import Tls, serve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, fromfile_prefix_chars="@")
    parser.add_argument("chaincode", choices=CHAINCODES)
    parser.add_argument("--package-id", required=True, help="as installed on the peers")
    parser.add_argument("--org", required=True, help="the organisation whose peers it serves")
    parser.add_argument("--listen", required=True, metavar="HOST:PORT")
    for name in "certificate", "key", "org-roots":
        parser.add_argument(f"--tls-{name}", required=True, type=Path, metavar="PEM")
    options = parser.parse_args()

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    files = options.tls_certificate, options.tls_key, options.tls_org_roots
    server = serve(
        load_contract(options.chaincode),
        package_id=options.package_id,
        org=options.org,
        address=options.listen,
        tls=Tls(*(path.read_bytes() for path in files)),
    )
    signal.signal(signal.SIGTERM, lambda *_: server.stop(grace=0))
    server.wait_for_termination()


main()
