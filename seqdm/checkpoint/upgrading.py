"""The one door to the files for older releases. No code outside this folder knows of them."""

from typing import Any

from seqdm.checkpoint import release_0_1, release_0_2, rereading
from seqdm.checkpoint.state import Fingerprint, ModuleState
from seqdm.corpus.raw import RawCorpus
from seqdm.options.settings import Settings
from seqdm.plan.planner import PlanRules
from seqdm.storage.cache import Cache
from seqdm.tokenizer.vocabulary import Vocabulary

# Each of these concerns one release only, and is described in its file.
bare_loader_state = release_0_1.bare_loader_state
check_weights = release_0_2.check_weights
corrected = release_0_2.corrected
older_store = release_0_2.older_store
older_tokenizer_key = release_0_2.older_tokenizer_key


def checked_text(text: RawCorpus, key: dict[str, Any], cache: Cache) -> RawCorpus:
    """The text, with another digest if an older release's prepared data of it is wrong."""
    for release in (release_0_1, release_0_2):
        text = rereading.checked_text(text, key | {"text": text.digest}, cache, release.READING)
    return text


def run_state(saved: dict[str, Any]) -> dict[str, Any]:
    """A Trainer's or a loader's saved run, with all of today's keys."""
    return release_0_2.run_state(saved) | {"fingerprint": fingerprint(saved["fingerprint"])}


def fingerprint(saved: Fingerprint) -> Fingerprint:
    return release_0_2.fingerprint(release_0_1.fingerprint(saved))


def older_recipe(recipe: PlanRules, version: int) -> PlanRules:
    """The recipe with the rules of an older plan version."""
    recipe = release_0_2.recipe(recipe)
    return release_0_1.recipe(recipe) if version == 1 else recipe


def recipe_warning(recipe: PlanRules) -> str:
    return release_0_1.UNFAIR_UPDATES if recipe.version == 1 else ""


def keeps_saved_vocabulary(saved: ModuleState, own: Vocabulary, settings: Settings) -> bool:
    """Whether the two differ because an older release made another one of the same settings."""
    if release_0_1.made_other_vocabulary(saved.vocabulary, own, settings):
        return True
    return release_0_2.made_other_vocabulary(saved, own, settings)
