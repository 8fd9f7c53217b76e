"""`tune`: searches for a recipe, and hands back the model that it builds."""
