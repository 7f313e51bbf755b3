"""Judges bookings: whom their GPUs are kept from, and that they pay for exactly what they held in their time."""

import itertools
import json
from collections import Counter, defaultdict


class BookingJudge:
    def __init__(self, world):
        self._world, self._sql = world, world.store.raw.execute
        self.acknowledged, self.cancelled_at = set(), {}
        self._nodes, self._lost_a_node = defaultdict(set), set()
        self.holdings = defaultdict(list)
        """By booking: each time that the number of its GPUs changed, and to what."""

    def committed(self):
        holders, silent = {}, {name for (name,) in self._sql("SELECT name FROM node_status WHERE NOT reachable")}
        for row in self._sql("SELECT * FROM bookings JOIN booking_status ON booking_id = id").fetchall():
            held = [(slot["node"], gpu) for slot in json.loads(row["stakes"]) for gpu in slot["gpus"]]
            assert len(held) <= row["gpus"], "a booking holds more than it booked"
            assert len({*held, *holders}) == len(held) + len(holders), "2: a GPU is booked twice"
            if silent & self._nodes[row["id"]]:
                self._lost_a_node.add(row["id"])
            self._nodes[row["id"]] |= {node for node, _ in held}
            holders |= dict.fromkeys(held, row["budget_id"])
            if len(held) != (self.holdings[row["id"]] or [(0, 0)])[-1][1]:
                self._world.note("booking holds GPUs" if held else "booking holds none", row["id"], held)
                self.holdings[row["id"]].append((self._world.now, len(held)))
        running = "SELECT * FROM attempts JOIN job_status USING (job_id) WHERE attempts.ended_at IS NULL"
        for row in self._sql(running).fetchall() if holders else ():
            for replica in (each for each in json.loads(row["replicas"]) if each["need"]["gpus"]):
                payers = {holders.get((replica["node"], gpu), row["budget_id"]) for gpu in replica["gpus"]}
                assert row["budget_id"] is None or payers == {row["budget_id"]}, "another budget holds booked GPUs"

    def is_finished(self):
        states = self._sql("SELECT state FROM bookings LEFT JOIN booking_status ON booking_id = id")
        return all(state in ("over", "cancelled") for (state,) in states)

    def finish(self):
        rows, paid = self._sql("SELECT * FROM bookings").fetchall(), Counter()
        assert {row["id"] for row in rows} >= self.acknowledged, "1: a booking is missing"
        for charge in self._sql("SELECT * FROM booked_charges"):
            assert charge["until"] is not None, "6: a booking that has ended is still charged"
            paid[int(charge["booking"])] += max(0, charge["rate"]) * (charge["until"] - charge["since"])
        for row in rows:
            end, changes = self.cancelled_at.get(row["id"], row["until"]), self.holdings[row["id"]]
            spans = itertools.pairwise(changes)
            held = sum(1000 * gpus * max(0, min(until, end) - since) for (since, gpus), (until, _) in spans)
            # A node that falls silent is paid for only until its last sign of life.
            is_right = paid[row["id"]] <= held if row["id"] in self._lost_a_node else paid[row["id"]] == held
            assert is_right, f"6: booking {row['id']} paid {paid[row['id']]} for {held}"
