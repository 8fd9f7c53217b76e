"""`tune` searches for a recipe, and hands back the model that it builds.

`search` and `accuracy` choose among `moves` by their `scores`, and know nothing else. `bench` gets both from
the real toolchain, with the help of `free_moves`, `prices` and `workarounds`. `tuner` runs the search on some
of the `samples`. `deliver` verifies its result on the rest, and `comparison` sets that beside the plain flow
and fp16.
"""
