"""Training under a chat template teaches an id that ends generation, or it stops."""

import pyarrow as pa
import pytest

from seqdm import Corpus, SeqdmError, TranslationDataModule
from tests.chat_templates import CONTROL, small_smol
from tests.support import rows_of

pytestmark = pytest.mark.filterwarnings("ignore:.*seqdm inspect")
TURNS = [{"role": "user", "content": "Ein Hund"}, {"role": "assistant", "content": "A dog"}]
WITH_END_AS_TEXT = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content }}<|over|>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)


@pytest.fixture(params=["pairs", "conversations"])
def module_with(request):
    def make(template, tokens=None, **fields):
        table = pa.table({"de": ["Ein Hund"], "en": ["A dog"], "talk": [TURNS]})
        langs = {"source_lang": "de", "target_lang": "en"}
        fields |= langs if request.param == "pairs" else {"messages": "talk"}
        options = {"pretrained": small_smol(), "chat_template": template, "add_tokens": tokens}
        return TranslationDataModule(
            train=Corpus(table, **fields), tokenization=options, batching={"layout": "decoder_only"}
        )

    return make


def teaches_to_stop(module):
    [(_, _, labels)] = rows_of(module.loader())
    return bool(set(labels) & set(module.stop_ids))


def test_an_end_of_turn_that_is_no_token_stops_training(module_with):
    with pytest.raises(SeqdmError, match=r"never learn to stop.*add_tokens=\['<\|over\|>'\]"):
        module_with(WITH_END_AS_TEXT).loader()
    assert "no_stop_id" in [
        one["kind"] for one in module_with(WITH_END_AS_TEXT).report()["findings"]
    ]
    assert teaches_to_stop(module_with(WITH_END_AS_TEXT, ["<|over|>"]))
    assert not teaches_to_stop(module_with(WITH_END_AS_TEXT, expected_findings=["no_stop_id"]))


def test_a_template_with_nothing_after_the_answer_stops_training(module_with, public_data):
    template = (public_data / "chat_templates/glm4moe.jinja").read_text("utf-8")
    tokens = sorted(set(CONTROL.findall(template)))
    ending = "{% if not add_generation_prompt %}<|user|>{% endif %}"
    with pytest.raises(SeqdmError, match="never learn to stop") as error:
        module_with(template, tokens).loader()
    assert ending in str(error.value)
    assert teaches_to_stop(module_with(template + ending, tokens))
