"""`tune` searches for a recipe, and hands back the model that it builds.

`search` chooses among `moves` by their `scores`, and knows nothing else. `bench` gets both from the real
toolchain. `tuner` runs the search on some of the `samples`, and `deliver` verifies its result on the rest.
"""
