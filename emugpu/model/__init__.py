"""Private: the time of a plan, from its kernel's profile and its target's constants. Nothing runs.

`profile` says what one thread executes, `occupancy` how many work-groups share a subslice, and
`traffic` how many bytes cross the cache and the memory bus. `work` gathers the three, `timing`
turns them into seconds, and `breakdown` attributes those to causes. Identical launches are timed
once, so the cost of a prediction does not grow with the problem. `planning/prediction.py` is the
way in, since the profile depends on the library.
"""
