"""The `sweep` section of a config, as a list of runs."""

import re
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ..modeling.errors import UsageError, listing, require_choice
from .settings import Settings, merged, nested
from .values import field_types, typed, typed_fields

MAX_RUNS = 10_000


class PlannedRun(NamedTuple):
    name: str
    folder: Path
    # Applied as flags are.
    overrides: Settings

    @property
    def title(self) -> str:
        return f"{self.name}, seed {self.overrides['seed']}"


@dataclass
class Sweep:
    """Every one of `runs` with every cell of `grid`, for each seed. docs/sweeps.md describes the fields."""

    runs: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    seeds: list[int] | None = None
    metrics: list[str] | None = None
    published: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def read(cls, section: Any, seed: Any = None) -> Sweep:
        """`seed` is that of the config or of a flag."""
        if not isinstance(section, dict):
            raise UsageError("The config has no sweep section. Add one with runs, a grid or seeds.")
        for key in section:
            require_choice("key of the sweep", key, field_types(cls))
        sweep = cls(**typed_fields(cls, section, " of the sweep"))
        in_runs = any("seed" in (run or {}) for run in sweep.runs.values())
        if sum([sweep.seeds is not None, "seed" in sweep.grid, in_runs]) > 1:
            raise UsageError("The sweep gives its seeds twice. Keep only one of seeds, the grid's seed and the runs'.")
        if sweep.seeds is None:
            sweep.seeds = typed("seed", sweep.grid.pop("seed", [42 if seed is None else seed]), list[int], "")
        return sweep

    def variants(self) -> dict[str, Settings]:
        """Each setting's overrides, by its name in the table."""
        count = max(1, len(self.runs)) * len(self.seeds or ())
        for values in self.grid.values():
            count *= len(values)
        if not 0 < count <= MAX_RUNS:
            raise UsageError(f"The sweep has {count:,} runs, but must have from 1 to {MAX_RUNS:,}.")
        last_parts = [key.rpartition(".")[2] for key in self.grid]
        shown = last_parts if len(set(last_parts)) == len(last_parts) else list(self.grid)
        found = {}
        for (run, own), values in product((self.runs or {"": {}}).items(), product(*self.grid.values())):
            overrides: Settings = {}
            for key, value in [*(own or {}).items(), *zip(self.grid, values, strict=True)]:
                overrides = merged(overrides, nested(key, value))
            name = " ".join([run, *(f"{key}={value}" for key, value in zip(shown, values, strict=True))]).strip()
            found[name or "run"] = overrides
        for name in self.published:
            require_choice("run among the published figures", name, found)
        return found

    def plan(self, folder: Path) -> list[PlannedRun]:
        """Seed by seed, so that a sweep that is cut short has a figure for every setting."""
        variants = self.variants()
        folders = {name: folder / re.sub(r"[^\w=.+-]+", "_", name).lstrip(".")[:150] for name in variants}
        if len({str(path).lower() for path in folders.values()}) < len(folders):
            raise UsageError(f"Two of the runs {listing(variants)} would share a folder. Give them names under runs.")
        return [
            PlannedRun(
                name,
                folders[name] / f"seed-{overrides.get('seed', seed)}",
                overrides | {"seed": overrides.get("seed", seed)},
            )
            for seed in dict.fromkeys(self.seeds or ())
            for name, overrides in variants.items()
        ]
