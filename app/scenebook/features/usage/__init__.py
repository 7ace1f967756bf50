"""What versions do in production: counts, outcomes, and the test between a rollout's arms."""
