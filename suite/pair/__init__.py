"""Checks one pair, which is one case in one flow.

The worker names a pair with `spec`, and `execute` has a child run it. In the child, `stages` takes the pair
from its model to its verdict, and `evidence` hands what it gathers to the judge. Back in the worker,
`endings` turns what the child sent, or how it died, into a result.
"""
