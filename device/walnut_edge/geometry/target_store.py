"""Holds the map's targets and their viewpoints in a bounded number of rows, and gives out ids."""

import numpy as np

from walnut_edge.geometry import viewpoints
from walnut_edge.geometry.sightings import Indices, lengths
from walnut_edge.geometry.targets import FREE, MISSING_AFTER_S, TARGET, State, TargetTable, rows_with_id
from walnut_edge.geometry.transform import Floats


class TargetStore:
    """`table` and `viewpoints` have the same rows. Both are replaced when `allocate` needs more."""

    def __init__(self, max_targets: int) -> None:
        self._max_targets = max_targets
        self._next_id = 1
        self.clear()

    def clear(self) -> None:
        self.table: TargetTable = np.zeros(0, TARGET)
        self.viewpoints = np.zeros((0, viewpoints.FIELDS, viewpoints.MAX_VIEWPOINTS))

    def allocate(self, count: int, spare_since_s: float) -> Indices:
        """Returns up to `count` free rows. A full map forgets fruit that are gone, and then the oldest.

        Those seen since `spare_since_s` are never forgotten.
        """
        free = np.flatnonzero(self.table["id"] == FREE)
        size, limit = len(self.table), self._max_targets
        if len(free) < count and size < limit:
            added = min(max(count, size // 2, 64), limit - size)
            self.table = np.concatenate([self.table, np.zeros(added, TARGET)])
            self.viewpoints = np.pad(self.viewpoints, ((0, added), (0, 0), (0, 0)))
            free = np.concatenate([free, np.arange(size, size + added)])
        if len(free) < count:
            table = self.table
            rows = np.flatnonzero((table["id"] != FREE) & (table["last_seen_s"] < spare_since_s))
            gone = (table["reported"][rows] == State.PICKED) | (table["absent_s"][rows] >= MISSING_AFTER_S)
            # Freeing a hundredth at once spares the next frames this sort.
            oldest = rows[np.lexsort((table["last_seen_s"][rows], ~gone))][: count - len(free) + limit // 100]
            self.free(oldest)
            free = np.concatenate([free, oldest])
        return free[:count]

    def free(self, rows: Indices) -> None:
        if len(rows):
            self.table[rows] = np.zeros(1, TARGET)

    def give_ids(self, rows: Indices) -> None:
        self.table["id"][rows] = np.arange(self._next_id, self._next_id + len(rows))
        self._next_id += len(rows)

    def report(self, target_id: int, state: State, time_s: float) -> TargetTable:
        """Records a controller's report. Returns a copy of the target, which is empty if there is none."""
        table = self.table
        rows = rows_with_id(table, target_id)
        # A pick that is reported twice, as after a lost reply, is one attempt.
        repeated = (state == State.PICKED) & (table["reported"][rows] == State.PICKED)
        table["attempts"][rows] += (state != State.OPEN) & ~repeated
        table["reported"][rows], table["reported_s"][rows] = state, time_s
        if state != State.FAILED:  # A failure gives no reason to think that a missing fruit is back.
            table["absent_s"][rows] = 0
        return table[rows]

    def join(self, old_row: int, young_row: int, origin_m: Floats) -> None:
        """Gives an old target the sightings of a young one, whose id then leads to the old one."""
        old, young = self.table[old_row], self.table[young_row]
        if np.trace(young["covariance_m2"]) < np.trace(old["covariance_m2"]):
            old["sphere_m"], old["covariance_m2"] = young["sphere_m"], young["covariance_m2"]
        offset_m, seen_m = old["sphere_m"][:3] - origin_m, young["sphere_m"][:3] + young["swing_m"] - origin_m
        old["swing_m"] = seen_m * (lengths(offset_m) / lengths(seen_m)) - offset_m
        old["swing_variance_m2"] = max(old["swing_variance_m2"], young["swing_variance_m2"])
        old["track_id"], old["last_seen_s"], old["absent_s"] = young["track_id"], young["last_seen_s"], 0
        for field in ("sightings", "attempts", "watched_s"):
            old[field] += young[field]
        if young["id"] > 0:
            old["former_id"] = young["id"]
        if young["reported_s"] > old["reported_s"]:
            old["reported"], old["reported_s"] = young["reported"], young["reported_s"]
        both = self.viewpoints[old_row], self.viewpoints[young_row]
        self.viewpoints[old_row] = viewpoints.combine(*both, old["sphere_m"][:3])
        self.free(np.array([young_row]))
