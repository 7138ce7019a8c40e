"""A run of two versions. As a sweep it is the new version's, and it also has the base's samples."""

from functools import cached_property

import pandas as pd

from policybench.analysis.results import Results
from policybench.analysis.verdicts import without_stalls
from policybench.model.rule import Rule
from policybench.tracking.versions.kind import BASE, PairedRun


class PairedResults(Results):
    meta: PairedRun

    @cached_property
    def samples(self) -> pd.DataFrame:
        """Both versions'. Each has its series' columns, which are those of the new launch."""
        samples, versions = self.tables.samples, self.tables.own["versions"]
        policies = samples["policy"].astype(str)
        is_base = policies.str.startswith(BASE)
        absent = versions["cell"][(versions["version"] == "base") & (versions["launch"] == "")]
        samples = samples.assign(
            policy=policies.str.removeprefix(BASE),
            version=is_base.map({True: "base", False: "new"}),
        )
        return samples[~(is_base & samples["cell"].isin(absent))].reset_index(drop=True)

    @cached_property
    def both_versions(self) -> pd.DataFrame:
        """The samples that count."""
        return without_stalls(self.trusted_samples, ["cell", "version"])

    @cached_property
    def _kept_samples(self) -> pd.DataFrame:
        return self.both_versions.query("version == 'new'").drop(columns="version")

    @property
    def stall_count(self) -> int:
        return len(self.trusted_samples) - len(self.both_versions)

    @cached_property
    def policy_table(self) -> list[Rule]:
        return []

    @cached_property
    def changes_by_cell(self) -> pd.Series:
        """What else differs between the versions, such as "registers 32 -> 40"."""
        versions = self.tables.own["versions"].drop_duplicates(["cell", "version"])
        base, new = (versions[versions["version"] == v].set_index("cell") for v in ("base", "new"))
        texts = {}
        for cell in base.index.intersection(new.index):
            before, after = base.loc[cell], new.loc[cell]
            parts = [before["note"] or after["note"]]
            if before["launch"] not in ("", after["launch"]):
                pairs = zip(before["launch"].split(", "), after["launch"].split(", "), strict=False)
                old, now = next((old, now) for old, now in pairs if old != now)
                parts.append(f"{old} -> {now}")
            for column in ("registers", "spill_bytes", "occupancy"):
                if pd.notna(before[column]) and before[column] != after[column]:
                    parts.append(f"{column.replace('_', ' ')} {before[column]} -> {after[column]}")
            texts[cell] = "; ".join(filter(None, parts))
        return pd.Series(texts, dtype=str)
