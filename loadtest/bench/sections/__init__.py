"""Each section measures one thing with a `Rig`, and yields paragraphs of Markdown."""
