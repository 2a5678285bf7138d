"""From rows of ids to padded batches. Only this folder knows how the layouts differ."""
