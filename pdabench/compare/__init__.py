"""`pdabench compare`: backbones on a suite of languages, each with the same search and budget."""
