"""Each feature beyond storing and serving prompts, with its queries, results and jobs."""
