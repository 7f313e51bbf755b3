"""Requests whose fields lie at the ends of what their types allow, or now and then just beyond."""

import dataclasses

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND, Millis, Policy
from allot_protocol.base.units import to_datetime
from allot_protocol.settings.site import _AT_LEAST_A_SECOND, _AT_LEAST_ONE, _AT_MOST_ONE

CLUSTERS, REGIONS, NODES = ("main", "far"), ("eu", "us"), ("n1", "n2", "n3", "n4")
LEAVES = ("red/a/x", "red/b", "blue", "green")
BUDGETS = ("red", "red/a", *LEAVES)
SITE = {
    "clusters": [{"name": "main", "region": "eu"}, {"name": "far", "region": "us"}],
    "budgets": [
        {"name": "red", "children": [{"name": "a", "children": [{"name": "x"}]}, {"name": "b"}]},
        {"name": "blue"},
        {"name": "green"},
    ],
}
PAUSES = (1, SECOND, 40 * SECOND, 11 * MINUTE, HOUR, 9 * HOUR, 8 * DAY, 400 * DAY)
_NEVER_ZERO = (*_AT_LEAST_A_SECOND, *_AT_LEAST_ONE)
_DURATIONS = ("0", "1ms", "1s", "1m", "1h", "3650d")
_PROFILES = (
    {"profile": "1g.10gb", "part": 1},
    {"profile": "1g.10gb", "part": 143},
    {"profile": "7g.80gb", "part": 1000},
)


class Values:
    def __init__(self, rng):
        self._rng = rng

    def one(self, *choices):
        return self._rng.choice(choices)

    def some(self, chance, **fields):
        """Each field with that chance, and one of its values."""
        return {name: self.one(*choices) for name, choices in fields.items() if self._rng.random() < chance}

    def moments(self, now):
        near = (to_datetime(now + ahead).isoformat() for ahead in (5, MINUTE, 2 * HOUR, 9 * DAY))
        return (*near, "2000-01-01T00:00:00Z", "2999-12-31T23:59:59-12:00")

    def change(self):
        path, shares = self.one(*BUDGETS), (0, 5e-324, 1e-6, 1e-6, 0.3, 1, 1e9, 1e9)
        calendar = {"zone": self.one("UTC", "Pacific/Kiritimati", "Australia/Lord_Howe", "Etc/GMT+12")} | self.some(
            0.6, hours=("0-24", "23:59-00:00", "09:00-09:00"), boost=(1, 100), weekend=([], ["mon", "tue", "wed"])
        )
        return {"path": path} | self.one(
            {"op": "set_share", "share": self.one(*shares)},
            {"op": "set_share", "share": self.one(*shares), "cluster": self.one(*CLUSTERS)},
            {"op": "set_cap", "cap": self.one(None, None, 0, 1, 10_000_000)},
            {"op": "set_calendar", "calendar": calendar},
            {"op": "set_calendar", "calendar": self.one(calendar, None)},
            {"op": "set_regions", "regions": self.one([], [], ["eu"], ["us"])},
            {"op": "set_order", "order": self.one(None, "shortest_first")},
            self.one(
                {"op": "move", "parent": self.one(None, *BUDGETS)},
                {"op": "create", "path": f"{path}/new", "share": self.one(*shares)},
                {"op": "create", "share": self.one(*shares)},
                {"op": "archive"},
            ),
        )

    def edit_terms(self, now):
        moves = [{self.one(*LEAVES): self.one(*LEAVES)}]
        return self.some(0.15, since=self.moments(now), until=self.moments(now), move_jobs=moves)

    def settings(self):
        weights = dict.fromkeys(("wait", "home", "data", "distance", "checkpoint", "price", "carbon"), (0, 5e-324, 1e6))
        placement = self.some(0.5, anywhere=[True], bandwidth=("1B", "1024P"), transfer_price=(0, 1e6))
        clusters = [self._cluster(name) for name in self.one(CLUSTERS, CLUSTERS, CLUSTERS[::-1], CLUSTERS[:1])]
        places = [
            {"name": name, "latitude": self.one(-90, 90, 0), "longitude": self.one(-180, 180, 0)} for name in REGIONS
        ]
        return {
            "clusters": clusters,
            "regions": places,
            "policy": self.some(self.one(0.03, 0.15, 0.5), **dict(map(_extremes_of, dataclasses.fields(Policy)))),
        } | self.some(
            0.5,
            datasets=[[{"name": "set", "size": self.one("1B", "1024P"), "regions": self.one([], ["eu"])}]],
            placement=[placement | {"weights": self.some(0.5, **weights)}],
        )

    def _cluster(self, name):
        rates = (0, 5e-324, 1, 1e6, 1e9)
        return {"name": name, "region": REGIONS[CLUSTERS.index(name) - (self._rng.random() < 0.1)]} | (
            {"watts_per_gpu": self.one(5e-324, 100_000)}
            | self.some(
                0.4,
                price=(*rates, -1e6),
                carbon=rates,
                on_disconnect=["stop"],
                topology=({"rack": {"one": ["n1"], "two": ["n2", "n3"]}},),
            )
        )

    def hardware(self):
        mig = [self.one(*_PROFILES) for _ in range(self.one(1, 3, 100))]
        return {"gpus": self.one(0, 1, 2, 4, 8, 8, 8, 1024)} | self.some(
            0.25,
            millicpus=(1, 1000, 10**8),
            memory=(1, 2**30, 2**60),
            mig=[mig],
            gpu_groups=([[0, 1], [2, 3], [0, 1, 2, 3]], [[], [-1, 5000], [0, 0]]),
        )

    def job(self, now, known):
        ids = [[self.one(*known)]] if known else [[]]
        usual = {"command": ["true"], "budget": self.one(*LEAVES), "gpus": self.one(0, 1, 1, 2, 4, 8, 8)}
        return (
            usual
            | self.some(0.3, replicas=(2, 3, "1..4"), min_runtime=_DURATIONS, clusters=(["far"], list(CLUSTERS)))
            | self.some(
                self.one(0.02, 0.12),
                gpus=[1024],
                replicas=(64, "1..4096"),
                grace=_DURATIONS,
                timeout=_DURATIONS,
                estimate=_DURATIONS[2:],
                priority=(-1_000_000, 1_000_000),
                cpus=(0.1, 64, 10_000),
                memory=("4M", "512G", "1024P"),
                retries=(1, 100),
                resumable=[False],
                session=[True],
                leader=[True],
                mig=("1g.10gb", "7g.80gb"),
                flexible=(True, "cheapest", "cleanest", "quietest"),
                deadline=self.moments(now),
                not_before=self.moments(now),
                datasets=[["set"]],
                regions=(["eu"], ["us"]),
                near=REGIONS,
                prefer_same=["rack"],
                require_same=["rack"],
                nodelist=(["n1"], ["n2", "n3"]),
                exclude=[["n1"]],
                on_disconnect=["stop"],
                after=ids,
                after_end=ids,
            )
        )

    def job_change(self, now):
        return self.some(
            0.25,
            budget=LEAVES,
            priority=(-1_000_000, 1_000_000),
            min_runtime=_DURATIONS,
            clusters=(["far"], list(CLUSTERS)),
            deadline=self.moments(now),
            flexible=(True, False),
        )

    def booking(self, now):
        times = self.moments(now)
        usual = {"budget": self.one(*LEAVES), "gpus": self.one(1, 1, 2, 4, 1000), "until": self.one(*times)}
        return usual | self.some(0.3, since=times, cluster=CLUSTERS)

    def service(self):
        job = {"command": ["true"], "budget": self.one(*LEAVES), "gpus": self.one(1, 1, 2)}
        extras = self.some(0.2, grace=_DURATIONS, cpus=(0.1, 64), nodelist=[["n1"]], min_runtime=_DURATIONS)
        return {"job": job | extras} | self.some(0.4, replicas=(2, 256), warm_up=_DURATIONS)

    def window(self, now):
        where = self.one({"cluster": self.one(*CLUSTERS)}, {"nodes": [self.one(*NODES)]})
        repeat = {"repeat": self.one("* * * * *", "0 0 29 2 *", "30 2 * * *"), "zone": "Australia/Lord_Howe"}
        return where | self.one({"at": self.one(*self.moments(now))}, repeat) | {"length": self.one(*_DURATIONS[2:])}


def _extremes_of(setting):
    if setting.type == Millis:
        return setting.name, ("1s", "1s", "3650d") if setting.name in _NEVER_ZERO else _DURATIONS
    most = 1 if setting.name in _AT_MOST_ONE else 1_000_000
    return setting.name, (int(setting.name in _NEVER_ZERO), 1, most) if setting.type is int else (0, 5e-324, 1, most)
