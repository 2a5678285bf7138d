"""Locate and read a corpus's text, as chunks of Arrow strings.

`opening.open_corpora` is the way in. It has `locating` turn each CorpusSpec into a RawCorpus, which
is either one table (`formats`, `hub`) or a source for each column (`sources`), and adds the digest.
A table that states its rows' `directions` is shared out by `dividing`.
`RawCorpus.chunks` then streams the text, through `conversations` and `documents` where they apply.
"""
