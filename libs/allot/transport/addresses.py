"""Checks a site's address, and finds the proxy that the environment names for it."""

import os
from urllib.parse import urlsplit

from allot_protocol.base.sockets import is_loopback


def is_web_address(url: str) -> bool:
    try:
        address = urlsplit(url)
        has_host = bool(address.hostname) and " " not in address.netloc and address.port != 0
    except ValueError:
        return False
    return has_host and address.scheme in ("http", "https") and url.isprintable() and not url.startswith(" ")


def is_on_this_machine(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def proxy_for(url: str) -> str | None:
    if is_on_this_machine(url) or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib import request

    address, proxies = urlsplit(url), request.getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    # httpx, which the client for asyncio uses, also takes a * among other entries, and one with a scheme.
    listed = {each.strip() for each in proxies.get("no", "").split(",")}
    is_listed = not listed.isdisjoint(
        ["*", *(f"{address.scheme}://{host}" for host in (address.netloc, address.hostname))]
    )
    if not proxy or is_listed or request.proxy_bypass(address.netloc) or request.proxy_bypass(address.hostname or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
