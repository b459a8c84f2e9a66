"""The papers' maths: one file a paper, plus shared layers. Imports torch only."""
