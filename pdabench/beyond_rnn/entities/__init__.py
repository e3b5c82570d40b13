"""`task: entities`: Lample et al.'s two taggers of named entities."""
