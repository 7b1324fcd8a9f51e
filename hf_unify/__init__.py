"""Fine-tune one encoder for many text tasks."""
