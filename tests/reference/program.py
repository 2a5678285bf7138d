"""What seqdm is to serve, worked out slowly, one pair at a time, from the docs' rules.

It shares no code with the package. It is given the options as plain dicts, and the tokenizer.json
of each side. A new option that alters rows needs its rule here, and its values in `options.py`.
"""

import csv
import json
import math
import re
import unicodedata
from collections import ChainMap
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import jinja2
import xxhash
from tokenizers import Tokenizer

from tests.reference.documents import EARLIER, LINES, with_documents
from tests.reference.hiding import Hiding

LANGUAGES = {"de": "German", "en": "English", "fr": "French"}
# What a model takes whose files state no positions, as none here do.
POSITIONS = 1024
# A text that is cut inside a prompt may fall short of its room by so many tokens.
SLACK = 4
# A column that holds one short word is never cut.
LABEL = r"[\w-]{1,24}"
# Put before a corpus's own special token, so that it stays text.
AS_TEXT = "\uf000"
ADDED_MASK = "\3"
CASINGS = {
    "upper_case": str.upper,
    "lower_case": str.lower,
    "title_case": lambda text: " ".join(word[:1].title() + word[1:] for word in text.split(" ")),
}


@cache
def compiled(template):
    return jinja2.Template(template, trim_blocks=True)


class Allowed(NamedTuple):
    """What one pair may be served as. In a decoder-only row, the target follows the source.

    A side has several right forms only where its text is cut inside a prompt.
    """

    sources: list  # each with its special ids
    targets: list
    extras: dict
    factors: dict  # for each side that has any, each id's labels
    hiding: Hiding | None = None  # for a denoised text, in place of the sides
    labels: object = None  # for a conversation, what gives the labels of a source and a target
    rejected: list | None = None  # what the worse target may be served as


class Words:
    """A tokenizer that encodes special tokens only where it is told that they count."""

    def __init__(self, path):
        config = json.loads(Path(path).read_text("utf-8"))
        self.specials = {token["content"]: token["id"] for token in config["added_tokens"]}
        vocab = config["model"]["vocab"]
        if isinstance(vocab, dict):
            config["model"]["vocab"] = {self._hidden(token): at for token, at in vocab.items()}
        else:
            config["model"]["vocab"] = [[self._hidden(token), score] for token, score in vocab]
        if config["model"].get("unk_token"):
            config["model"]["unk_token"] = self._hidden(config["model"]["unk_token"])
        config |= {"added_tokens": [], "post_processor": None}
        self.library = Tokenizer.from_str(json.dumps(config))
        self.any_special = "|".join(map(re.escape, sorted(self.specials, key=len, reverse=True)))

    def _hidden(self, token):
        return f"\0{token}\0" if token in self.specials else token

    def as_text(self, text):
        return re.sub(self.any_special, lambda found: AS_TEXT + found[0], text)

    def tokens(self, text):
        """Each token's id, and the characters that it spans once the AS_TEXT marks are out."""
        found, start = [], 0
        for at, piece in enumerate(re.split(f"(?<!{AS_TEXT})({self.any_special})", text)):
            piece = piece.replace(AS_TEXT, "")
            if at % 2:
                found.append((self.specials[piece], start, start + len(piece)))
            else:
                encoding = self.library.encode(piece)
                spans = zip(encoding.ids, encoding.offsets, strict=True)
                found += [(number, start + first, start + stop) for number, (first, stop) in spans]
            start += len(piece)
        return found

    def ids(self, text):
        return [number for number, _, _ in self.tokens(text)]

    def in_bytes(self, number):
        return [self.library.token_to_id(byte) for byte in self.library.id_to_token(number)]


class Reference:
    def __init__(self, options, tokenizer_files):
        self.options = options
        self.words = {side: Words(path) for side, path in tokenizer_files.items()}
        self.tokenization = options.get("tokenization", {})
        self.filters = options.get("filters", {})  # `rows` sets each corpus's in turn
        self.decoder_only = options.get("batching", {}).get("layout") == "decoder_only"
        self.roles = {"bos": "<bos>", "eos": "<eos>"}
        if self.tokenization.get("kind") == "char":
            self.roles = {"bos": "[BOS]", "eos": "[EOS]"}
        self.roles |= self.tokenization.get("special_roles", {})

    def corpora(self, split):
        langs = {name: self.options.get(name) for name in ("source_lang", "target_lang")}
        defaults = dict(self.options.get("corpus_defaults", {}))
        if split == "predict":
            defaults.pop("extra_columns", None)
            defaults.pop("both_directions", None)
            defaults.pop("rejected", None)
        declared = [
            monolingual(corpus, defaults)
            if "lang" in corpus
            else langs | corpus
            if "messages" in corpus
            else langs | defaults | corpus
            for corpus in self.options.get(split) or []
        ]
        return [one | {"split": split} for corpus in declared for one in directions(corpus)]

    def rows(self, split):
        """What is allowed for each pair that is served, by its corpus's place and its index."""
        found, seen = {}, set()
        for at, corpus in enumerate(self.corpora(split)):
            self.filters = self.options.get("filters", {}) | corpus.get("filters", {})
            for index, pair in enumerate(read(corpus)):
                if split != "train" or self._is_kept(corpus, pair, seen):
                    found[at, index] = self.row(corpus, pair, split)
        return found

    def row(self, corpus, pair, split):
        corpus = with_own_prompt(corpus, pair, split)
        if split == "train" and (augmentation := self._augmentation(corpus)):
            changed = self._row(corpus, self._rewritten(pair, augmentation), split, changed=True)
            if changed:
                return changed
        return self._row(corpus, self._guarded(pair), split)

    # One row

    def _row(self, corpus, pair, split, changed=False):
        """None if the pair does not fit the filters' limits, or if a change has left it empty."""
        if changed and not all(pair[side].strip() for side in self._sides(corpus, split)):
            return None
        if "messages" in corpus:
            return self._conversation(corpus, pair, split)
        if corpus.get("rejected"):
            both = [pair, pair | {"target": pair[corpus["rejected"]]}]
            plain = corpus | {"rejected": None, "with each target": both}
            chosen, worse = (self._row(plain, one, split) for one in both)
            return chosen and worse and chosen._replace(rejected=worse.targets)
        heads, tails = self._frame(corpus, split)
        allowed = {"source": [[]], "target": [heads["target"]]}
        for side, room in self._rooms(corpus, pair, split).items():
            forms = self._forms(corpus, pair, side, room, split, changed)
            if split == "train":
                forms = [ids for ids in forms if len(ids) <= room]
            if not forms:
                return None
            allowed[side] = [heads[side] + ids + tails[side] for ids in forms]
        if (
            split == "train"
            and sum(min(map(len, one)) for one in allowed.values()) > self._row_limit
        ):
            return None
        extras = {name: float(pair[name]) for name in corpus.get("extra_columns", [])}
        factors = {
            side: self._factors(corpus, pair, side, heads[side], tails[side], len(allowed[side][0]))
            for side in self._sides(corpus, split)
            if corpus.get(f"{side}_factors")
        }
        if corpus.get("denoise"):
            return self._denoised(corpus, forms[0], heads, tails)
        if corpus.get("lang") and split != "predict":  # only the first id has no label
            [ids] = allowed["target"]
            allowed = {"source": [ids[:1]], "target": [ids[1:]]}
        return Allowed(allowed["source"], allowed["target"], extras, factors)

    def _rooms(self, corpus, pair, split):
        """The most ids of each side, without its frame."""
        heads, tails = self._frame(corpus, split)
        framing = {side: len(heads[side]) + len(tails[side]) for side in heads}
        rooms = {side: self._limit(side) - framing[side] for side in self._sides(corpus, split)}
        if not self.decoder_only and "target" in rooms:
            rooms["target"] += 1  # the input lacks the last id
        if split != "train" or not self.filters.get("truncate"):
            return rooms
        each = corpus.get("with each target", [pair])
        lengths = {
            side: min(room, max(len(self._ids(corpus, one, side)) for one in each))
            for side, room in rooms.items()
        }
        # The longer text loses one token at a time, and the source does where they are equal.
        while sum(lengths.values()) + sum(framing.values()) > self._row_limit:
            side = max(lengths, key=lambda side: lengths[side] - self._literal(corpus, pair, side))
            rooms[side] = lengths[side] = lengths[side] - 1
        return rooms

    def _literal(self, corpus, pair, side):
        """How many ids the literal text around a side has."""
        ids = self.words[side].ids
        before, after = self._around(corpus, dict.fromkeys(pair, "") | {"source": "A"}, side)
        endings = (len(ids(last + after)) - len(ids(last)) for last in "0A")
        return len(ids(before.rstrip(" "))) + max(endings)

    def _conversation(self, corpus, pair, split):
        words, template = self.words["source"], self.tokenization["chat_template"]
        turns = [
            (turn["role"], words.as_text(turn["content"])) for turn in json.loads(pair["talk"])
        ]
        if "system" in corpus and turns[0][0] != "system":
            turns.insert(0, ("system", corpus["system"]))

        def ids(turns, asks=False):
            return words.ids(self._rendered(template, turns, asks))

        def answers():
            return [at for at, (role, _) in enumerate(turns) if role == "assistant"]

        def is_too_long():
            if split == "train" and len(ids(turns)) > self._row_limit:
                return True
            return len(ids(turns[: answers()[-1]], True)) > self._limit("source")

        cuts = self.filters.get("truncate" if split == "train" else "truncate_eval_source")
        while cuts and len(answers()) > 1 and is_too_long():
            del turns[answers()[0] - 1 : answers()[0] + 1]
        prompt, whole = ids(turns[: answers()[-1]], True), ids(turns)
        last = answers()[-1]

        def shortened(at, room, form):
            """What `form` may give once the text of that turn is cut to the room."""
            role, text = turns[at]
            texts = filter(None, (text[:stop].rstrip() for stop in range(1, len(text) + 1)))
            forms = [form([*turns[:at], (role, one), *turns[at + 1 :]]) for one in texts]
            if len(form(turns)) <= room or not forms:
                return [form(turns)]
            if split != "train":  # which keeps a first token where nothing fits
                room = max(room, min(map(len, forms)))
            longest = max((len(one) for one in forms if len(one) <= room), default=0)
            return [one for one in forms if longest - SLACK <= len(one) <= room]

        def asking(turns):
            return ids(turns[:last], True)

        def answering(turns):
            return ids(turns)[len(prompt) :]

        rooms = {side: self._limit(side) if cuts else len(whole) for side in ("source", "target")}
        if split != "train":
            answer = answering(turns) if split != "predict" else []
            return Allowed(shortened(last - 1, rooms["source"], asking), [answer], {}, {})
        is_over = is_too_long() or len(whole) - len(prompt) > self._limit("target")
        if is_over and cuts:
            sizes = {"source": len(prompt), "target": len(whole) - len(prompt)}
            texts = {"source": turns[last - 1][1], "target": turns[last][1]}
            literal = {side: sizes[side] - len(words.ids(texts[side])) for side in sizes}
            rooms = {side: min(rooms[side], sizes[side]) for side in sizes}
            while sum(rooms.values()) > self._row_limit:  # the longer text loses
                rooms[max(rooms, key=lambda side: rooms[side] - literal[side])] -= 1
            sources = shortened(last - 1, rooms["source"], asking)
            targets = shortened(last, rooms["target"], answering)
        elif is_over:
            return None
        else:
            sources, targets = [prompt], [answering(turns)]
        spans = [(len(ids(turns[:at], True)), len(ids(turns[: at + 1]))) for at in answers()]
        earlier = [number for start, stop in spans[:-1] for number in whole[start:stop]]
        unanswered = len(whole) - spans[-1][1]

        def labels(source, target):
            if self.options["batching"].get("loss_on") == "all":
                return (source + target)[1:]
            return earlier + target[: len(target) - unanswered]

        return Allowed(sources, targets, {}, {}, labels=labels) if sources and targets else None

    def _denoised(self, corpus, ids, heads, tails):
        kind, specials = corpus["denoise"], self.words["source"].specials
        names = ["<mask>"] if kind == "bart" else [f"<extra_id_{at}>" for at in range(100)]
        share = corpus.get("denoise_share", {"bart": 0.3, "t5": 0.15}[kind])
        library = self.words["source"].library
        whole = [library.decode(ids[:at]) + library.decode(ids[at:]) for at in range(len(ids))]
        inside = {ids[at] for at in range(len(ids)) if whole[at].count("�") > whole[0].count("�")}
        hiding = Hiding(kind, share, [specials[name] for name in names], ids, heads, tails, inside)
        return Allowed([], [], {}, {}, hiding)

    def _forms(self, corpus, pair, side, room, split, changed):
        """Each sequence of ids that may stand for a side, without its frame."""
        cuts = self.filters.get("truncate") if split == "train" else False
        if split != "train" and side == "source":
            cuts = self.filters.get("truncate_eval_source")
        ids = self._ids(corpus, pair, side)
        if len(ids) <= room or not cuts:
            return [self._ids(corpus, pair, side, split_up=changed)]
        if not self._is_inside_prompt(corpus):
            return [] if changed else [ids[:room]]
        fields = re.findall(
            r"\{(\w+)\}", (corpus.get("system") or "") + (corpus.get("prompt") or "")
        )
        names = [name for name in fields if name in pair]
        shorter, rest = [], dict(pair)
        cuttable = [one for one in names if one != "source" and not re.fullmatch(LABEL, pair[one])]
        for name in cuttable if side == "source" else []:
            shorter += [
                rest | {name: rest[name][at:].lstrip()} for at in range(1, len(rest[name]) + 1)
            ]
            rest[name] = ""
        shorter += [rest | {side: rest[side][:at].rstrip()} for at in range(len(rest[side]), 0, -1)]
        forms = [self._ids(corpus, one, side) for one in shorter if one[side]]
        longest = max((len(ids) for ids in forms if len(ids) <= room), default=0)
        return [ids for ids in forms if longest - SLACK <= len(ids) <= room]

    def _ids(self, corpus, pair, side, split_up=False):
        words = self.words[side]
        before, after = self._around(corpus, pair, side)
        own = self._own_text(corpus, pair, side)
        skipped = 0
        if side == "target" and self.decoder_only and self._is_prompted(corpus):
            # The answer goes on from the prompt, unless a token would span the join.
            start, end = self._around(corpus, pair, "source")
            prompt = start + self._own_text(corpus, pair, "source") + end
            alone = words.tokens(prompt)
            if words.tokens(prompt + before + own + after)[: len(alone)] == alone:
                skipped, before = len(alone), prompt + before
        text = before + own + after
        first = len(before.rstrip(" ").replace(AS_TEXT, ""))
        stop = len((before + own).replace(AS_TEXT, ""))
        ids = []
        for number, start, end in words.tokens(text)[skipped:]:
            is_own = first <= start and end <= stop and number not in words.specials.values()
            # With a rate of 1, each of the text's own tokens falls into its bytes.
            splits = split_up and is_own and self._augmentation(corpus).get("subword_dropout")
            ids += words.in_bytes(number) if splits else [number]
        return ids

    def _own_text(self, corpus, pair, side):
        """The chat template trims each message, and its prompts end with the source."""
        if not self._chats(corpus):
            return pair[side]
        is_first = side == "target" or (corpus.get("prompt") or "{source}").startswith("{source}")
        return pair[side].strip() if is_first else pair[side].rstrip()

    def _around(self, corpus, pair, side):
        """The text before and after a side's own."""
        if corpus.get("lang"):
            return "", ""
        if not self._is_prompted(corpus):
            prefix = self._filled(corpus, self.tokenization.get("source_prefix", ""))
            return (prefix if side == "source" else ""), ""

        def filled(text):
            return re.sub(
                r"\{(\w+)\}",
                lambda field: "\1" if field[1] == "source" else pair[field[1]],
                self._filled(corpus, text),
            )

        question = filled(corpus.get("prompt") or "{source}")
        prompt, answer = question, "\2"
        if template := self.tokenization.get("chat_template"):
            if not pair["source"].strip():  # the template then trims the space before it too
                question = question.replace(" \1", "\1")
            turns = [("system", filled(corpus["system"]))] if corpus.get("system") else []
            turns += [("user", question), ("assistant", "\2")]
            prompt = self._rendered(template, turns[:-1], True)
            answer = self._rendered(template, turns, False).removeprefix(prompt)
        if self.decoder_only and self.tokenization.get("kind") != "char":
            answer = prompt[len(prompt.rstrip(" ")) :] + answer
            prompt = prompt.rstrip(" ")
        return tuple(prompt.split("\1") if side == "source" else answer.split("\2"))

    def _rendered(self, template, turns, asks):
        return compiled(template).render(
            messages=[{"role": role, "content": text} for role, text in turns],
            add_generation_prompt=asks,
            eos_token=self.roles["eos"],
            **self.tokenization.get("chat_template_kwargs", {}),
        )

    def _frame(self, corpus, split):
        specials, options = self.words["source"].specials, self.tokenization
        if corpus.get("lang"):
            wording = ("chat_template", "source_prefix", "source_suffix")
            options = {name: value for name, value in options.items() if name not in wording}
        bos, eos = specials[self.roles["bos"]], specials[self.roles["eos"]]
        heads = {"source": [bos] if options.get("add_bos", True) else [], "target": [bos]}
        tails = {"source": [eos], "target": [eos]}
        if "decoder_start_id" in options:
            heads["target"] = [options["decoder_start_id"], bos]
        if codes := options.get("language_codes"):
            source, target = (specials[codes[language(corpus, side)]] for side in heads)
            heads = {"source": [source], "target": [eos, target]}
        start = corpus.get("prompt") or options.get("source_prefix", "")
        if options.get("chat_template") or (
            heads["source"] == [bos] and start.startswith(self.roles["bos"])
        ):
            heads["source"] = []
        heads["source"] = heads["source"] + self._tags(corpus, "tag", "source")
        target_tags = self._tags(corpus, "target_tag", "target")
        suffix = options.get("source_suffix")
        suffix_ids = self.words["source"].ids(self._filled(corpus, suffix or ""))
        if not self.decoder_only:
            tails["source"] = [*suffix_ids, eos]
            heads["target"] = heads["target"] + target_tags
        elif not corpus["source_lang"]:
            heads["target"] = heads["source"] + target_tags
        else:
            heads["target"] = []
            if suffix is not None or self._is_prompted(corpus):
                tails["source"] = suffix_ids
            tails["source"] = tails["source"] + target_tags
        if options.get("chat_template") or split == "predict":
            tails["target"] = []
        return heads, tails

    def _tags(self, corpus, option, side):
        tags = listed(corpus.get(option) or [])
        return [self.words[side].specials[self._filled(corpus, tag)] for tag in tags]

    def _factors(self, corpus, pair, side, head, tail, length):
        """Each id's labels. A token that starts with the space before a word is that word's."""
        before, _ = self._around(corpus, pair, side)
        text, frame = pair[side].replace(AS_TEXT, ""), ["<frame>"] * len(corpus[f"{side}_factors"])
        ends = [word.end() + len(before) for word in re.finditer(r"\S+", text)]
        labels = []
        for _, start, end in self.words[side].tokens(before + pair[side]):
            word = min(sum(start >= one for one in ends), len(ends) - 1)
            own = (
                [pair[name].split()[word] for name in corpus[f"{side}_factors"]] if ends else frame
            )
            labels.append(frame if end <= len(before) else own)
        return [frame] * len(head) + labels[: length - len(head) - len(tail)] + [frame] * len(tail)

    # Filters and augmentation

    @cached_property
    def _scored(self):
        return {
            split: [pair for corpus in self.corpora(split) for pair in read(corpus)]
            for split in ("val", "test")
        }

    @cached_property
    def _unseen_by_default(self):
        """A split that holds all of train is there to check that a model can overfit."""
        train = [pair for corpus in self.corpora("train") for pair in read(corpus) if pair]
        splits = self._scored.values()
        return [pairs for pairs in splits if not all(overlaps(pair, pairs) for pair in train)]

    def _kept_out_by(self, option):
        """The pairs of val and test that a filter compares training with."""
        if (setting := self.filters.get(option)) is False:
            return []
        return list(chain(*(self._scored.values() if setting else self._unseen_by_default)))

    def _is_kept(self, corpus, pair, seen):
        filters, sides = self.filters, self._sides(corpus, "train")
        if pair is None or not all(pair[side].strip() for side in sides):
            return False
        if corpus.get("rejected") and not pair[corpus["rejected"]].strip():
            return False
        texts, prompts = tuple(pair[side] for side in sides), str(corpus.get("prompt"))
        corpus = with_own_prompt(corpus, pair, "train")
        if filters.get("drop_copies") and len(texts) == 2 and texts[0] == texts[1]:
            return False
        if self._row(corpus, self._guarded(pair), "train") is None:
            return False
        counts = [len(self.words[side].ids(self.words[side].as_text(pair[side]))) for side in sides]
        counts = [1] if "messages" in corpus else counts
        if "max_ratio" in filters and max(counts) > filters["max_ratio"] * min(counts):
            return False
        if "keep" in filters and not filters["keep"].pairwise(pair):
            return False
        if overlaps(pair, self._kept_out_by("drop_overlap")):
            return False
        keeps_overlap = filters.get("drop_overlap") is False and filters.get("drop_leaks") is None
        is_spared = keeps_overlap and overlaps(pair, self._kept_out_by("drop_leaks"))
        if not is_spared and shares_a_sentence(pair, self._kept_out_by("drop_leaks")):
            return False
        context = [
            corpus["source_lang"],
            corpus["target_lang"],
            *self._tags(corpus, "tag", "source"),
            "target_tag",
            *self._tags(corpus, "target_tag", "target"),
            prompts,
            corpus.get("system"),
            pair.get("talk"),
            pair.get(corpus.get("rejected")),
            pair.get("topic") if "{topic}" in prompts else None,
        ]
        row = (*texts, *context, *self._around(corpus, pair, "source"))
        is_repeat = row in seen
        seen.add(row)
        return not (filters.get("deduplicate") and is_repeat)

    def _guarded(self, pair):
        texts = {name: text for name, text in pair.items() if isinstance(text, str)}
        return {name: self.words["source"].as_text(text) for name, text in texts.items()}

    def _augmentation(self, corpus):
        own = corpus.get("augment", True)
        return self.options.get("augmentation", {}) if own is True else own or {}

    def _rewritten(self, pair, options):
        """Every rate is 0 or 1 here. A transform only appends, and only what it appends counts."""
        texts = {"source": pair.get("source", ""), "target": pair["target"]}
        if transform := options.get("transform"):
            for side, text in zip(texts, transform(*texts.values(), None), strict=True):
                kept = texts[side] if text.startswith(texts[side]) else ""
                texts[side] = kept + text[len(kept) :].replace("<mask>", ADDED_MASK)
        endings = [re.search(r"\s*[.!?]+\s*$", text) for text in texts.values() if text]
        marks = {found and found.start() > 0 and found[0].strip() for found in endings}
        if options.get("drop_end_punctuation") and len(marks) == 1 and all(marks):
            texts = {side: text.rstrip().rstrip(".!?").rstrip() for side, text in texts.items()}
        for name, change in CASINGS.items():
            cased = {side: outside_markup(change, text) for side, text in texts.items()}
            if options.get(name) and (cased["source"] != texts["source"] or not texts["source"]):
                texts = cased
        guarded = self._guarded(pair | texts)
        return guarded | {side: guarded[side].replace(ADDED_MASK, "<mask>") for side in texts}

    # Small questions

    def _sides(self, corpus, split):
        if not corpus["source_lang"]:
            return ["target"]
        return ["source"] if split == "predict" else ["source", "target"]

    def _limit(self, side):
        limit = self.filters.get("max_length", POSITIONS)
        if side == "target":
            limit = self.filters.get("max_target_length", limit)
        return min(limit, self._widest)

    @property
    def _row_limit(self):
        if not self.decoder_only:
            return math.inf
        return self._widest if "max_length" in self.filters else min(self._widest, POSITIONS)

    @property
    def _widest(self):
        """What the budget leaves a row. It bounds a `max_length` that is set only by truncation."""
        if "max_length" in self.filters and not self.filters.get("truncate"):
            return math.inf
        batching = self.options.get("batching", {})
        budget = batching.get("plan_tokens", batching.get("max_tokens", 4096))
        targets = 2 if any(corpus.get("rejected") for corpus in self.corpora("train")) else 1
        widest = budget // targets // batching.get("rows_multiple_of", 1)
        return widest - widest % batching.get("pad_to_multiple_of", 1)

    def _is_prompted(self, corpus):
        return bool(corpus.get("prompt") or self._chats(corpus))

    def _chats(self, corpus):
        return bool(self.tokenization.get("chat_template")) and not corpus.get("lang")

    def _is_inside_prompt(self, corpus):
        """Whether a side is more than its own text after a literal prefix."""
        if self.decoder_only or corpus.get("one of several"):
            return self._is_prompted(corpus)
        prompt = self._filled(corpus, corpus.get("prompt") or "{source}")
        return not prompt.endswith("{source}") or prompt.count("{") > 1

    def _filled(self, corpus, text):
        for side in ("source", "target"):
            lang = language(corpus, side)
            text = text.replace(f"{{{side}_lang}}", lang)
            text = text.replace(f"{{{side}_language}}", LANGUAGES.get(lang, ""))
        return text


def listed(value):
    return value if isinstance(value, list) else [value]


def with_own_prompt(corpus, pair, split):
    """Of several prompts, training's is chosen by SplitMix64 of the source's XXH3-64."""
    if not isinstance(prompts := corpus.get("prompt"), list):
        return corpus
    if split != "train":
        return corpus | {"prompt": prompts[0]}
    mixed = (xxhash.xxh3_64_intdigest(pair["source"].encode()) + 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> shift) * factor % 2**64
    return corpus | {
        "prompt": prompts[(mixed ^ mixed >> 31) % len(prompts)],
        "one of several": True,
    }


def language(corpus, side):
    return corpus[f"{side}_lang"] or (corpus["target_lang"] if corpus.get("lang") else "")


def monolingual(corpus, defaults):
    """Of the defaults that are tried, these have a meaning without a source."""
    meant = {name: defaults[name] for name in ("tag", "target_tag", "join") if name in defaults}
    return meant | corpus | {"source_lang": None, "target_lang": corpus["lang"]}


def directions(corpus):
    """The corpora that a declaration stands for, each with its own files."""
    sources, targets = corpus["source_lang"], corpus["target_lang"]
    pairs = [(one, other) for one in listed(sources) for other in listed(targets) if one != other]
    for source, target in pairs:
        own = corpus | {"source_lang": source, "target_lang": target}
        if "{lang}" in own.get("data", ""):
            pattern = own.pop("data")
            own |= {"source": pattern.format(lang=source), "target": pattern.format(lang=target)}
        fields = {"source_lang": source, "target_lang": target}
        fields["pair"] = "-".join(sorted([source or "", target]))
        own |= {
            key: own[key].format(**fields) for key in ("data", "source", "target") if key in own
        }
        yield own
        if corpus.get("both_directions") and (target, source) not in pairs:
            yield own | {"source_lang": target, "target_lang": source, "reverse of": own}


def both_sides(pair):
    """Monolingual text counts as both."""
    return pair.get("talk") or pair.get("source", pair["target"]), pair["target"]


def overlaps(pair, others):
    """Whether one of the others is the same pair, in either direction."""
    sides = both_sides(pair)
    return any(both_sides(other) in (sides, sides[::-1]) for other in others)


def shares_a_sentence(pair, others):
    def sentences(one):
        texts = (
            unicodedata.normalize("NFKD", text) for text in texts_of(one, contexts=one is pair)
        )
        letters = ("".join(filter(str.isalnum, text.casefold())) for text in texts)
        return {text for text in letters if len(text) > 20}

    return any(sentences(pair) & sentences(other) for other in others)


def texts_of(pair, contexts):
    """Its sides, the lines that they are joined from, and perhaps those of its context."""
    texts = [pair.get(side, "") for side in ("source", "target")]
    return [*texts, *pair.get(LINES, ()), *(pair.get(EARLIER, ()) if contexts else ())]


def outside_markup(change, text):
    """None of the CASINGS alters a length here, so each tag can be put back in its place."""
    changed = change(text)
    for tag in re.finditer(r"<\w+>", text):
        changed = changed[: tag.start()] + tag[0] + changed[tag.end() :]
    return changed


def read(corpus):
    if "messages" in corpus:
        return list(map(last_exchange, Path(corpus["data"]).read_text().splitlines()))
    pairs = with_documents(read_lines(corpus), corpus)
    for pair in filter(None, pairs) if corpus.get("rejected") else ():
        pair[LINES].append(pair[corpus["rejected"]])
    return pairs


def last_exchange(line):
    turns = json.loads(line)["talk"]
    texts = [turn["content"] for turn in turns if turn["role"] != "system"]
    source, target = texts[len(texts) // 2 * 2 - 2 :][:2] if len(texts) > 1 else (texts[0], "")
    return {"source": source, "target": target, "talk": json.dumps(turns), LINES: texts}


def read_lines(corpus):
    """Each line's cells by name, its sides among them. A row of the wrong width gives None."""
    if "reverse of" in corpus:
        forward = read_lines(corpus["reverse of"])
        return [pair | {"source": pair["target"], "target": pair["source"]} for pair in forward]
    encoding = corpus.get("encoding", "utf-8")
    langs = {
        side: corpus[f"{side}_lang"] for side in ("source", "target") if corpus[f"{side}_lang"]
    }
    if corpus.get("data", "").endswith(".tmx"):
        return read_memory(corpus, langs)
    if corpus.get("data", "").endswith(".tsv"):
        return read_table(corpus, langs, encoding)
    sides = []
    for side, lang in langs.items():
        path = Path(corpus.get(side) or corpus["data"].removesuffix(f".{lang}") + f".{lang}")
        lines = path.read_bytes().decode(encoding).removesuffix("\n").split("\n")
        records = (
            map(json.loads, lines) if path.suffix == ".jsonl" else ({"text": one} for one in lines)
        )
        sides.append([record | {side: record["text"]} for record in records])
    return [dict(ChainMap(*records)) for records in zip(*sides, strict=True)]


def read_memory(corpus, langs):
    pairs = []
    for unit in ElementTree.parse(corpus["data"]).iter("tu"):
        texts = {}
        for variant in unit:
            [lang], [segment] = variant.attrib.values(), variant
            kept = corpus.get("inline_codes") == "keep"
            without_markup = (segment.text or "") + segment.findtext("ph", "")
            texts[lang] = "".join(segment.itertext()) if kept else without_markup
        pairs.append({side: texts[lang] for side, lang in langs.items()})
    return pairs


def read_table(corpus, langs, encoding):
    with Path(corpus["data"]).open(encoding=encoding, newline="") as file:
        quoting = csv.QUOTE_MINIMAL if corpus.get("quoting") else csv.QUOTE_NONE
        header, *rows = csv.reader(file, delimiter=corpus.get("delimiter", "\t"), quoting=quoting)
    if corpus.get("header") is False:
        header, rows = range(len(header)), [header, *rows]
    pairs = []
    for row in rows:
        cells = dict(zip(header, row, strict=False))
        sides = {
            side: cells.get(corpus.get(f"{side}_column", lang)) for side, lang in langs.items()
        }
        pairs.append(cells | sides if len(row) == len(header) else None)
    return pairs
