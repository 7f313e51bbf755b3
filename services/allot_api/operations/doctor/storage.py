"""Checks that the blob stores and the nodes' disks can be written, and have room."""

from collections.abc import Iterator, Sequence
from typing import Any

from allot_api.context import Context
from allot_api.operations.doctor.findings import failed, failing_nodes, ok, or_ok, warning
from allot_api.storage.stores import Stores
from allot_core.api.model import DISK
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import readable_size
from allot_protocol.models.doctor import Finding
from allot_protocol.models.nodes import Node
from allot_protocol.settings.site import SiteSettings
from allot_store.blobs import StoreUnavailableError

MAKE_ROOM = "Free some, set `retention` in site.yaml, or add a disk."

_LEAST_ROOM = 0.05


def check_disks(services: Context, nodes: list[Node]) -> Sequence[Finding]:
    folder, troubles = services.blobs.folder, []
    try:
        room = services.blobs.spool.room()
        services.blobs.try_out()
        detail = f"{folder} has {readable_size(room.free)} free."
        if _is_nearly_full(room):
            troubles.append(failed("disk", detail, MAKE_ROOM))
    except (OSError, ProblemError) as error:
        detail = f"The blob store cannot be written: {getattr(error, 'cause', error)}"
        troubles.append(failed("disk", detail, "Check ALLOT_BLOB_DIR, ALLOT_BLOB_URL and their rights."))
    return or_ok("disk", detail, [*troubles, *failing_nodes("disk", nodes, [DISK], MAKE_ROOM)])


def check_stores(stores: Stores, settings: SiteSettings) -> Iterator[Finding]:
    if len(settings.region_names) > 1 and not settings.store_region:
        detail = "The site has several regions but no `store_region`, so residency rules do not cover its own store."
        yield warning("stores", detail, "Say in site.yaml which region that store lies in.")
    for region, store in stores.regional.items():
        try:
            store.try_out()
        except StoreUnavailableError as error:
            yield failed("stores", error.cause, error.check)
            continue
        detail = f"The store of {region}, {store.folder}, has {readable_size((room := store.spool.room()).free)} free."
        yield failed("stores", detail, MAKE_ROOM) if _is_nearly_full(room) else ok("stores", detail)


def _is_nearly_full(room: Any) -> bool:
    return bool(room.free < min(_LEAST_ROOM * room.total, 50 * 2**30))
