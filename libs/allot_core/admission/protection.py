"""Works out the protection and the grace of a job that states only its time limit and the warning that it wants."""

from allot_core.base.policy import Policy


def longest_protection(policy: Policy, *, is_far_from_gpus: bool) -> int:
    """Returns the longest `min_runtime` that the site allows, which is longer in clusters without GPUs."""
    return policy.max_cpu_min_runtime if is_far_from_gpus else policy.max_min_runtime


def longest_grace(policy: Policy, min_runtime: int) -> int:
    """Returns the longest grace that a job with this protection can have, which is shorter for a free job."""
    return policy.max_grace if min_runtime else min(policy.max_grace, policy.max_free_grace)


def protection_for(
    longest: int, time_limit: int | None, *, enough: int | None, of_class: int | None, has_own_limit: bool
) -> int:
    """Returns as much of a time limit as the site protects, or as the job says is `enough`.

    A class's `min_runtime` binds a job that has no limit of its own. One of 0 makes every job of the class free.
    """
    if of_class is not None and not (of_class and has_own_limit):
        longest = min(longest, of_class)
    return min(longest, time_limit or longest, enough or longest)


def grace_for_warning(policy: Policy, min_runtime: int, lead: int) -> int:
    """Returns the grace in which a job is warned `lead` before it is told to stop, as far as the site allows."""
    return min(lead + policy.default_grace, longest_grace(policy, min_runtime))
