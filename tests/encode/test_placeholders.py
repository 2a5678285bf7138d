"""Rendering a chat template once, around placeholders, must give what rendering each row gives."""

import json
import random

import pyarrow as pa
import pytest

from seqdm import Corpus, SeqdmError
from seqdm.tokenizer.chat import Chat
from seqdm.tokenizer.sensitivity import Sensitivity, WatchedTemplate
from tests.chat_templates import CONTROL, END_OF_TURN
from tests.support import make_module, prepared, random_pairs
from tests.tokenizer.odd_text import odd_lines

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOOKED_FOR = [
    *("<think>a</think>b", "a</think>\n\nb", "<tool_response>a", "a /nothink"),
    *("<eo", "s>", "kan", "8516372094000001"),
    *(" a", "a\n", "\x1ca", "a\u3000", "", "ALL CAPITALS", "7310958264", "4628590137", "x" * 30),
]
# Each does something to a message, or decides something by it. `m` is a turn.
KNOWN_USES = [
    "{{ m.content }}",
    "{{ m.content | trim }}",
    "{{ m.content.strip('\\n') }}",
    "{{ m.content | replace('kan', 'X') }}",
    "{{ m.content.split('</think>')[-1] }}",
    "{{ m.content }}{{ '!' if 'kan' in m.content }}",
    "{{ m.content }}{{ '!' if m.content == 'kan' }}",
    "{{ m.content or 'nothing' }}",
]
OTHER_USES = [
    "{{ m.content.strip(*['a']) }}",
    "{{ m.content | trim(**{'chars': 'a'}) }}",
    "{% for key in m %}{{ m[key] }}{% endfor %}",
    "{{ m.content.strip('a') }}",
    "{{ m.content | lower }}",
    "{{ m.content | tojson }}",
    "{{ m.content.split() | join(' ') }}",
    "{{ m.content }}{{ m.content | length }}",
    "{{ m.content }}{{ '!' if m.content | length > 25 }}",
    "{{ m.content }}{{ '!' if m.content in 'a kan' }}",
    "{{ m.content }}{{ '!' if m.content in ['kan', ' a'] }}",
    "{{ m.content }}{{ '!' if m.content.startswith(('ka', 'lo')) }}",
    "{{ m.content }}{{ '!' if m.content > 'k' }}",
    "{{ m.content }}{{ '!' if m.content is upper }}",
    "{{ m.content }}{{ '!' if '>kan' in '>' ~ m.content }}",
    "{{ m.content }}{{ '!' if 'kan' in m.values() }}",
    "{{ m.content }}{{ {'kan': '!'}.get(m.content, '') }}",
    "{{ m.content }}{{ '!' if messages[:loop.index] | selectattr('content', 'eq', 'kan') | list }}",
    "{{ m.content }}{% for c in m.content %}{{ '!' if c == 'k' }}{% endfor %}",
    "{{ '%20s' % m.content }}",
    "{{ '{:>20}'.format(m.content) }}",
    "{{ ('<' + m.content + ' ') | trim }}",
    "{{ [m.content] }}",
    "{{ m }}",
    "{% filter lower %}{{ m.content }}{% endfilter %}",
    "{% set text | lower %}{{ m.content }}{% endset %}{{ text }}",
    "{% set text %}{{ m.content }}{% endset %}{{ text | lower }}",
    "{% set ns = namespace(text=m.content) %}{{ ns.text.upper() }}",
    "{% set change = m.content.upper %}{{ change() }}",
    "{% macro say(text) %}{{ text }}{% endmacro %}{{ say(m.content) | upper }}",
    "{{ '' | safe + m.content }}",
    "{% autoescape true %}{{ m.content }}{% endautoescape %}",
]


def template_with(use):
    turns = f"{{% for m in messages %}}<bos>{{{{ m.role }}}}\n{use}<eos>{{% endfor %}}"
    return turns + "{{ '<bos>assistant\\n' if add_generation_prompt }}"


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    table = pa.table(list(zip(*random_pairs(300), strict=True)), ["de", "en"])
    make_module(table, cache_dir=folder / "cache").save_tokenizer(folder / "saved")
    return str(folder / "saved")


def corpora():
    draw = random.Random(0)
    texts = [*LOOKED_FOR, *odd_lines(50), *(pair[0] for pair in random_pairs(130))]
    rows = [draw.choices(texts, k=5) for _ in range(80)]
    rows += [["lon"] * at + [text] + ["mi"] * (4 - at) for text in LOOKED_FOR for at in range(4)]
    roles = ["system", "user", "assistant", "user", "assistant"]
    turns = [[{"role": r, "content": c} for r, c in zip(roles, row, strict=True)] for row in rows]
    pairs = pa.table(list(zip(*rows, strict=True))[:3], ["topic", "de", "en"])
    talks = [one[1:] for one in turns] + [one[1:3] for one in turns]
    talks = [json.dumps(talk, sort_keys=at % 2) for at, talk in enumerate(talks)]
    return [
        Corpus(pairs, name="plain"),
        Corpus(pairs, prompt="Say: {source}", system="On {topic}", name="prompted"),
        Corpus(pa.table({"talk": talks}), messages="talk", name="talks", bad_rows="drop"),
        Corpus(
            pa.table({"talk": talks}),
            messages="talk",
            system="Be brief",
            name="told",
            bad_rows="drop",
        ),
    ]


def stored(template, tokenizer, cache, train):
    """The checksums of each corpus's arrays."""
    tokens = sorted(set(CONTROL.findall(template)))
    options = {"pretrained": tokenizer, "chat_template": template, "add_tokens": tokens}
    batching = {"layout": "decoder_only"}
    module = make_module(
        train,
        tokenization=options,
        batching=batching,
        filters={"max_length": 4000},
        cache_dir=cache,
    )
    corpora = prepared(module, "train").corpora("train")
    return [corpus.store.entry.manifest["files"] for corpus in corpora]


def renderings_saved(template, tokenizer, monkeypatch, train):
    """Compare both ways, and give the share of Jinja's work that the placeholders spare."""
    counts, render = [0], Chat.render_turns

    def counted(*arguments, **options):
        counts[-1] += 1
        return render(*arguments, **options)

    monkeypatch.setattr(Chat, "render_turns", counted)
    quick = stored(template, tokenizer, "quick", train)
    counts.append(0)
    monkeypatch.setattr(
        WatchedTemplate, "sensitivity", lambda _, placeholders, __: Sensitivity(placeholders, True)
    )
    assert quick == stored(template, tokenizer, "slow", train)
    return 1 - counts[0] / counts[1]


@pytest.mark.parametrize("name", END_OF_TURN)
def test_published_templates(name, public_data, tokenizer, monkeypatch):
    template = (public_data / f"chat_templates/{name}.jinja").read_text("utf-8")
    assert renderings_saved(template, tokenizer, monkeypatch, corpora()) > 0.4


@pytest.mark.parametrize("use", KNOWN_USES + OTHER_USES)
def test_templates_that_look_at_a_message(use, tokenizer, monkeypatch):
    saved = renderings_saved(template_with(use), tokenizer, monkeypatch, corpora()[::2])
    assert saved > 0.3 or use in OTHER_USES


def test_a_pair_that_the_template_refuses_is_named(tokenizer):
    template = template_with(
        "{{ raise_exception('No kan.') if 'kan' in m.content else m.content }}"
    )
    train = pa.table({"de": ["lon", "ein kan"], "en": ["a", "b"]})
    with pytest.raises(SeqdmError, match=r"line 2: .* is 'ein kan': No kan\. Mend the row"):
        stored(template, tokenizer, "cache", train)


@pytest.mark.parametrize("as_conversation", [False, True])
def test_a_spelled_out_token_stays_text_unless_the_template_acts_on_it(
    as_conversation, tokenizer, monkeypatch
):
    train = pa.table({"de": ["lon", "a <eos> b", "<eos> "] * 9, "en": ["a", "b", "<bos>"] * 9})
    if as_conversation:
        talks = [
            [{"role": "user", "content": row["de"]}, {"role": "assistant", "content": row["en"]}]
            for row in train.to_pylist()
        ]
        train = Corpus(pa.table({"talk": talks}), messages="talk")
    renderings_saved(template_with("{{ m.content | trim }}"), tokenizer, monkeypatch, train)
    for use in (
        "m.content | upper",
        "m.content ~ m.content | length",
        "m.content.split('<eos>')[-1]",
    ):
        with pytest.raises(SeqdmError, match=r"(line 2|'a <eos> b').*acts on a special token"):
            stored(template_with(f"{{{{ {use} }}}}"), tokenizer, "cache", train)
