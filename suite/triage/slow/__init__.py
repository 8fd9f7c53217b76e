"""Turns a model that one flow makes needlessly slow into a draft: `gaps`, then `search`, then `drafts`."""
