"""Private. Run folders: their files, identities and results, and whether their code is trusted."""
