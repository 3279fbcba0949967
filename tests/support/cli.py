import json
import subprocess
import sys

GRADLEDGER = [sys.executable, "-m", "gradledger"]


def run(*arguments, status=0, **options):
    """Run the real command, and check its exit status."""
    result = subprocess.run([*GRADLEDGER, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)
