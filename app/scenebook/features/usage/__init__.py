"""What versions do in production, read from the tables that `runtime.buffer` writes.

`counts` has each version's use, `rollouts` compares a rollout's arms with the tests in
`sequential`, and `jobs` has the maintenance. All of them read large tables in `slices`.
"""
