"""Files and command output in prompts, and the policy that allows them."""
