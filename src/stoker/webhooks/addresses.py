"""Which addresses a delivery may reach. The table is our own, since `ipaddress.is_global` varies between releases."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Network, ip_address, ip_network

Networks = Sequence[IPv4Network | IPv6Network]

_SPECIAL = [
    (ip_network(network), kind)
    for kind, networks in {
        "a loopback address": ["127.0.0.0/8", "::1/128"],
        "an unspecified address": ["0.0.0.0/8", "::/128"],
        "a private address": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"],
        "a link-local address": ["169.254.0.0/16", "fe80::/10"],
        "a carrier-grade NAT address": ["100.64.0.0/10"],
        "a multicast address": ["224.0.0.0/4", "ff00::/8"],
        "a cloud platform's own address": ["168.63.129.16/32"],
        "a tunnel's address": ["192.88.99.0/24", "2001::/32", "2002::/16"],
        "a documentation address": ["192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20"],
        # The last three are all of IPv6 outside 2000::/3.
        "a reserved address": [
            "192.0.0.0/24",
            "198.18.0.0/15",
            "240.0.0.0/4",
            "2001::/23",
            "::/3",
            "4000::/2",
            "8000::/1",
        ],
    }.items()
    for network in networks
]
_WRAPPINGS = ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")  # IPv4-mapped and NAT64


def refusal(text: str, allow: Networks = (), deny: Networks = ()) -> str | None:
    """Why this IP address may not be reached, or None if it may. A wrapped IPv4 address is judged as itself."""
    try:
        given = address = ip_address(text.partition("%")[0])
    except ValueError:
        return f"{text} is not an IP address in its usual form"
    if any(given in network for network in _WRAPPINGS):
        address = IPv4Address(given.packed[-4:])
    if any(address in network or given in network for network in deny):
        return f"{text} is in STOKER_WEBHOOK_DENY"
    if any(address in network for network in allow):
        return None
    kind = next((kind for network, kind in _SPECIAL if address in network), None)
    return kind and f"{text} is {kind}, and STOKER_WEBHOOK_ALLOW doesn't list it"
