"""Prices a reply from the list prices that ship inside `genai-prices`. Nothing is fetched."""

import genai_prices

from scenebook.llm.endpoint import Endpoint
from scenebook.llm.reply import Usage


def cost_of(usage: Usage, model: str, endpoint: Endpoint) -> float | None:
    """Return the cost in US dollars, or None if this endpoint's price for the model is unknown."""
    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    # Never by the model's name alone: the same weights cost nothing on one's own machine.
    try:
        if endpoint.preset.hosted:
            price = genai_prices.calc_price(tokens, model, provider_id=endpoint.provider)
        else:
            price = genai_prices.calc_price(tokens, model, provider_api_url=endpoint.url)
    except (LookupError, ValueError):
        return None
    return float(price.total_price)
