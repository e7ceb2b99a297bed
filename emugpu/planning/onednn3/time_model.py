"""What oneDNN 3.13's catalogue and its own cost model add to the time model."""

from __future__ import annotations

from emugpu.model.profile import KernelProfile
from emugpu.planning.onednn3.catalogue import catalogue
from emugpu.planning.time_model import TimeModel
from emugpu.plans.plan import Plan


class GemmstoneTimeModel(TimeModel):
    def profile(self, plan: Plan) -> KernelProfile:
        strategy, selection = plan.strategy, plan.selection
        registers = 256 if strategy.catalogue_id is None else catalogue()[strategy.catalogue_id].grf
        return (
            super()
            .profile(plan)
            ._replace(
                register_bytes=registers * 4 * plan.target.architecture.subgroup_size,
                packs=plan.impl == "systolic",
                split_k_threads=selection.wg_k if selection and strategy.split_k is None else 1,
                is_stream_k=strategy.split == "stream",
                has_second_pass=selection is not None and selection.route == "other",
                least_cycles=_scored_cycles(plan),
            )
        )

    def uses_matrix_unit(self, plan: Plan) -> bool:
        entry = plan.strategy.catalogue_id
        return super().uses_matrix_unit(plan) and (entry is None or catalogue()[entry].systolic)


def _scored_cycles(plan: Plan) -> float:
    """oneDNN's own estimate. It was fitted to each kernel, so it knows which are unusually slow."""
    selection = plan.selection
    if selection is None or selection.microseconds is None or plan.target.arch != plan.device.arch:
        return 0
    return selection.score / plan.target.eu_count
