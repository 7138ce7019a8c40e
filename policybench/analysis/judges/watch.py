"""The judge of a watched program."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from policybench.analysis.results import Results
from policybench.analysis.statistics.designs import DealtLaunches
from policybench.model.kinds import WatchedRun
from policybench.model.policies import UNSET
from policybench.model.policy_table import Rule


class WatchedResults(Results):
    meta: WatchedRun
    design = DealtLaunches()

    def arm_called(self, policy: str) -> str:
        """The driver turns DEFAULT into another policy, so there is no such arm."""
        return UNSET if policy == "DEFAULT" else policy

    @cached_property
    def policy_table(self) -> list[Rule]:
        is_independent = bool(self.meta.program.options.get("independent_blocks"))
        return [replace(rule, independent_blocks=is_independent) for rule in super().policy_table]

    def _about_conditions(self) -> Iterator[str]:
        return iter(self.meta.program.notes)
