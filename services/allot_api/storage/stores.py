"""Chooses the blob store that an attempt writes to: that of its cluster's region if there is one, or else the
site's."""

import functools
from collections.abc import Sequence

from allot_api.infra.site_cache import Inventory
from allot_protocol.base.problems import ProblemError
from allot_protocol.settings.site import SiteSettings
from allot_store.blobs import BlobStore, StoreUnavailableError, open_regional

_opened = functools.lru_cache(maxsize=256)(open_regional)


class Stores:
    """The site's own blob store, and those of its regions."""

    def __init__(self, site: BlobStore, settings: SiteSettings) -> None:
        self.site, self._settings = site, settings
        self.regional = {r.name: _opened(r.name, r.store, r.bucket, site.folder) for r in settings.regions if r.store}

    def of(self, cluster: str) -> list[BlobStore]:
        """Returns a cluster's stores, first the one that is written to.

        The others may hold what was stored under earlier settings.
        """
        if (spec := next((each for each in self._settings.clusters if each.name == cluster), None)) is None:
            return [self.site, *self.regional.values()]
        return [self.regional[spec.region], self.site] if spec.region in self.regional else [self.site]

    def check_replacement(self, settings: SiteSettings) -> None:
        """Tries out the stores that new settings add.

        Known ones are skipped, so that an outage of one does not block a change.
        """
        known = {(region.store, region.bucket) for region in self._settings.regions}
        for index, region in enumerate(settings.regions):
            if region.store and (region.store, region.bucket) not in known:
                try:
                    _opened(region.name, region.store, region.bucket, self.site.folder).try_out()
                except StoreUnavailableError as error:
                    raise ProblemError(422, error.cause, error.check, f"regions[{index}].store") from None


def is_shared(inventory: Inventory, clusters: Sequence[str]) -> bool:
    """Returns whether all nodes of these clusters see one jobs folder, those that are still to join included."""
    stores = {store for name in clusters for store in inventory.stores.get(name, ())}
    return len(stores) == 1 and None not in stores
