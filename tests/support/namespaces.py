"""Hosts as Linux network namespaces on one bridge. The machine's own namespace is never touched."""

import subprocess
from contextlib import ExitStack, contextmanager
from functools import cache


@cache
def unavailable():
    """Why this machine cannot make them, or None."""
    try:
        probe = subprocess.run(
            ["unshare", "--net", "ip", "link", "add", "name", "a", "type", "veth", "peer", "name", "b"],
            capture_output=True,
            text=True,
        )
    except FileNotFoundError:
        return "network namespaces need Linux's unshare"
    return f"network namespaces need root and iproute2: {probe.stderr.strip()}" if probe.returncode else None


class Namespace:
    def __init__(self, stack):
        # It lasts while `cat` does, and `cat` ends with us.
        holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        process = stack.enter_context(subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        process.stdout.readline()
        self.pid = process.pid
        self.prefix = ["nsenter", "--target", str(self.pid), "--net"]

    def ip(self, *commands):
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextmanager
def hosts(addresses):
    """A namespace for each name in `addresses`."""
    with ExitStack() as stack:
        switch = Namespace(stack)
        switch.ip("link add name switch type bridge", "link set dev switch up")
        made = {name: Namespace(stack) for name in addresses}
        for number, (name, host) in enumerate(made.items()):
            switch.ip(
                f"link add name port{number} type veth peer name eth0 netns {host.pid}",
                f"link set dev port{number} master switch up",
            )
            host.ip(
                f"address add {addresses[name]}/24 dev eth0", "link set dev eth0 up", "link set dev lo up"
            )
        yield made
