"""Hugging Face models that are prompted by their chat templates."""
