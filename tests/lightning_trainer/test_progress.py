from hypothesis import given
from hypothesis import strategies as st

from seqdm.lightning.progress import Progress

sizes = st.integers(1, 5)


def after(batches, accumulation, batches_per_epoch):
    progress = Progress(epoch=2, total=2 * batches_per_epoch, accumulation=accumulation)
    for _ in range(batches):
        progress = progress.after_batch(batches_per_epoch)
    return progress


@given(updates=sizes, before=sizes, now=sizes, batches=st.integers(0, 25))
def test_another_accumulation_keeps_the_finished_updates(updates, before, now, batches):
    batches = min(batches, updates * before)
    progress = after(batches, before, updates * before)
    moved = progress.rescaled(now, updates)
    assert (
        moved.position == progress.position == (2, batches // before, batches == updates * before)
    )
    assert (moved.batches % now, moved.total) == (0, (2 * updates + batches // before) * now)
    # A validation is due only if it follows a whole update.
    assert moved.validated == (not batches or bool(batches % before))


def test_an_epoch_cut_short_inside_an_update_is_over():
    moved = after(3, 2, 3).rescaled(2, updates=9)
    assert (moved.epoch, moved.batches, moved.last) == (3, 0, False)


def test_an_epoch_that_has_not_begun_is_its_own_next():
    assert [after(batches, 2, 4).next_epoch().epoch for batches in (0, 1, 4)] == [2, 3, 3]
