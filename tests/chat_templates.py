"""What the tests know of the ten published chat templates."""

import re

# Each template's tokens that end an answer, beside the tokenizer's eos.
END_OF_TURN = {
    "cohere2": ["<|END_RESPONSE|>", "<|END_OF_TURN_TOKEN|>"],
    "deepseekv3": ["<｜end▁of▁sentence｜>"],  # noqa: RUF001
    "gemma3": ["<end_of_turn>"],
    "glm4moe": ["<|user|>"],
    "gptoss": ["<|return|>"],
    "llama3_2": ["<|eot_id|>"],
    "phi3_5": ["<|end|>"],
    "qwen2_5": [],
    "qwen3": [],
    "qwen3_5_think": [],
}
CONTROL = re.compile(r"<[|｜][^|｜\s]+[|｜]>|<(?:start|end)_of_turn>|\[gMASK\]|<sop>")  # noqa: RUF001
