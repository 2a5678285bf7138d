"""Change training rows from epoch to epoch, and mask spans for denoising.

`augmenter` first has `rewriting` change a pair's text, by a transform and by `noise`. Then
`dropout` splits its tokens. `denoiser` comes last, and serves without augmentation too.
"""
