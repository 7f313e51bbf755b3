"""Chooses between connecting to a site directly and through the environment's proxy."""

from allot.transport.addresses import proxy_for
from allot.transport.connections import Authorities, Pool
from allot.transport.direct import DirectPool


def pool_for(url: str, authorities: Authorities | None) -> Pool:
    """Return a pool of connections to a site. Without `authorities`, it accepts any certificate."""
    if proxy := proxy_for(url):
        from allot.transport.proxied import ProxiedPool

        return ProxiedPool(url, proxy, authorities)
    return DirectPool(url, authorities)
