"""Private: everything that is decided before a product runs.

`entry.plan_for` turns a problem and a device into a plan. It asks `dispatch`, which tries the
planners of the device's `Library` in order. Each library has a folder, and `libraries` lists them.

`retarget` gives a plan the tiles of other hardware, `opencl/` names the OpenCL kernel that runs it,
`prediction` times it with its library's time model, and `tuning` searches for faster tiles. The
remaining modules hold what several planners share.
"""
