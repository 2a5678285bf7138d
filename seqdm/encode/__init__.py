"""Turn a corpus's text into ids, and store them in the cache.

`compiling` builds a corpus's `Template` from its options. `storing` finds its `Store` in the cache,
or has `writer` encode one shard by shard. An `EncodedCorpus` holds the two together.
"""
