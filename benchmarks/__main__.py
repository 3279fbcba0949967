"""Run every benchmark, or the named ones."""

import sys
import traceback
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Comparison, argument_parser, report

# Read, not imported, so that listing the topics loads none of their libraries.
TOPICS = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef comparisons(" in path.read_text()
)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of: {', '.join(TOPICS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - set(TOPICS):
        parser.error(f"no topic {min(unknown)}; choose from {', '.join(TOPICS)}")
    failed = []

    def run_topics() -> Iterator[Comparison]:
        for topic in arguments.topics or TOPICS:
            try:
                yield from import_module(f"benchmarks.{topic}").comparisons(arguments.quick)
            except Exception:  # One broken rival must not cost the other topics' figures.
                traceback.print_exc()
                failed.append(topic)

    report(run_topics(), arguments.json)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


main()
