"""The state that checkpoints, loaders and exports save, spelled out.

Every key here is a stored format. A state holds only values that JSON and `weights_only` take.
"""

# A vocabulary's state always has these keys.
VOCABULARY_KEYS = (
    *("tokenizers", "sizes", "bos_id", "eos_id", "pad_id", "unk_id"),
    *("source_head", "target_head", "tail", "delimiter", "source_prefix", "source_suffix"),
    *("language_codes", "code_position", "factors"),
)
# It leaves these out while they are empty, so that a new one alters no fingerprint.
OPTIONAL_VOCABULARY_KEYS = ("chat_template", "chat_template_kwargs")
# These are optional too. They alter no id that a model is given, so no fingerprint covers them.
VOCABULARY_REMARKS = (
    *("generation_stop_ids", "cues", "layout", "thinned", "positions"),
    *("own_config", "own_chat_template"),
)
