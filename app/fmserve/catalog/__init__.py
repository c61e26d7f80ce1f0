"""The ad catalog: its file, its ads' values, its edits, and the list of paused ads. Nothing here needs a store."""
