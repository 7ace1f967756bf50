"""Plans, checks and applies changes to the registry.

An operation (`operations.py`) fills in a `Proposal`. The guard (`guard.py`) checks it, using an
`Assessment` of what callers would get. `planned.py` joins these steps, and `release.py` writes.
"""
