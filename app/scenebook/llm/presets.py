"""What differs between the providers that speak OpenAI's chat API."""

from typing import Literal, NamedTuple, TypeAlias

JsonMode: TypeAlias = Literal["schema", "object", "off"]


class Preset(NamedTuple):
    """One provider's URL, the environment variable of its key, and what its API accepts."""

    base_url: str
    key_variable: str | None
    hosted: bool = False  # it needs a key
    json_mode: JsonMode = "schema"
    length_setting: str | None = "max_tokens"  # None where the model decides
    embedding_batch: int = 256  # 0 where there are no embeddings
    needs_model: bool = True


PRESETS = {
    "openai": Preset(
        "https://api.openai.com/v1", "OPENAI_API_KEY", hosted=True, length_setting=None
    ),
    # Only some Qwen models take a schema; most take JSON mode.
    "dashscope": Preset(
        "https://dashscope.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_API_KEY",
        hosted=True,
        json_mode="object",
        embedding_batch=10,
    ),
    "deepseek": Preset(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        hosted=True,
        json_mode="object",
        embedding_batch=0,
    ),
    "ollama": Preset("http://localhost:11434/v1", None),
    "llama.cpp": Preset("http://127.0.0.1:8080/v1", "LLAMA_API_KEY", needs_model=False),
}

# Any other server. One that serves a single model ignores the name that it is sent.
# 32 texts is the most that Hugging Face's embedding server takes by default.
COMPATIBLE = Preset("", None, length_setting=None, embedding_batch=32, needs_model=False)
