"""The ad catalog: its file, its ads' values, its edits, and whether it suits a model. Nothing here needs a store."""
