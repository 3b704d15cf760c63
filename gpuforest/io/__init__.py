"""Fitted models as files, as text and in Treelite's form."""
