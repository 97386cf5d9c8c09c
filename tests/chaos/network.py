"""The way from one process to the store's servers, and what can go wrong on it."""

import contextlib
import functools
import ipaddress
import os
import shutil
import socket
import subprocess
import threading

from tests.support.proxy import FaultProxy

TEST_RANGE = ipaddress.ip_network("198.18.0.0/15")  # set aside for testing networks, by RFC 2544


@functools.cache
def can_make_namespaces():
    """That takes Linux and root, and a container's root may still lack the right."""
    if os.geteuid() or not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        return False
    probe = ["unshare", "--net", "ip", "link", "add", "near", "type", "veth", "peer", "name", "far"]
    return subprocess.run(probe, capture_output=True).returncode == 0


class _Relay(FaultProxy):
    def listen_also_on(self, address):
        listener = socket.create_server((address, self.port))
        listener.settimeout(0.1)

        def accept():
            with listener:
                while not self._closed:
                    with contextlib.suppress(TimeoutError):
                        threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()


class Link(contextlib.ExitStack):
    """A proxy for each server. With `isolated`, a command run behind `prefix` can reach those and nothing else."""

    def __init__(self, site, isolated=False):
        super().__init__()
        self.prefix = []
        proxies = {name: _Relay(server.port) for name, server in site.servers.items()}
        self.proxies = list(proxies.values())
        self.urls = site.urls | {name: proxy.route(site.urls[name]) for name, proxy in proxies.items()}
        site.push(self)
        try:
            if isolated:
                address = self._make_namespace(self.proxies[0].port)
                self.urls = {name: url.replace("127.0.0.1", address) for name, url in self.urls.items()}
                for proxy in self.proxies:
                    proxy.listen_also_on(address)
        finally:
            for proxy in self.proxies:  # last, so that they close while the namespace can still hear it
                self.enter_context(proxy)

    def _make_namespace(self, port):
        """Nobody else has this port, so a name and a subnet that come from it clash with no other run's."""
        name, first = f"stoker{port}", port * 4 % TEST_RANGE.num_addresses
        near, far = TEST_RANGE[first + 1], TEST_RANGE[first + 2]
        # The namespace and its veth pair last only as long as the processes in it.
        holder = self.enter_context(
            subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        )
        holder.stdin.write(b"?")
        assert holder.stdout.read(1), "unshare failed"
        self.prefix = ["nsenter", "--target", str(holder.pid), "--net"]
        _ip(f"link add {name} type veth peer name far netns {holder.pid}")
        self.callback(_ip, f"link delete {name}")
        _ip(f"address add {near}/30 dev {name}")
        _ip(f"link set {name} up")
        _ip(f"address add {far}/30 dev far", self.prefix)
        _ip("link set far up", self.prefix)
        return str(near)

    def partition(self):
        if self.prefix:
            _ip("link set far down", self.prefix)  # the near end keeps its route, so no packet looks for another way
        else:
            for proxy in self.proxies:
                proxy.black_hole()

    def heal(self):
        if self.prefix:
            _ip("link set far up", self.prefix)
        for proxy in self.proxies:
            proxy.heal()


def _ip(words, prefix=()):
    subprocess.run([*prefix, "ip", *words.split()], check=True)
