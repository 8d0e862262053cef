"""The user's own reward function, and a model as judge. Both run on the launcher, after the grade."""
