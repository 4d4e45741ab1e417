"""The ways to draw a step of a plan, one file each, and the recipes that choose among them."""
