"""Change training rows from epoch to epoch, and hide spans for denoising."""
