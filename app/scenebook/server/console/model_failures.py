"""Words a failed model call for a visitor, who cannot set a key or pass an argument."""

import re

# A run stores only the client's message, which has the endpoint's address and then what happened.
_FAILURE = re.compile(r"https?://\S+ (?:answered (\d{3})|did not answer|cannot be reached|hung up)")


def plain_failure(message: str) -> str | None:
    """Reword a model endpoint's error for a visitor. Return None if their prompt is at fault."""
    if not (found := _FAILURE.search(message)):
        return None
    status = int(found[1] or 0)
    if status in (400, 413, 422):
        return None
    if status in (401, 402, 403):
        return (
            "The model’s provider did not accept this server’s key. Tell whoever runs the server."
        )
    if status == 404:
        return "The provider has no such model. Check its name, or tell whoever runs this server."
    if status == 429:
        return "The model’s provider is busy, or this server’s quota is used up. Try again later."
    return "The model is not answering just now. Try again in a moment."
