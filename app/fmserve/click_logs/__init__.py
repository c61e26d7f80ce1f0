"""A click log in memory: its columns and its outcomes, and their readers. Training and evaluation both start here."""
