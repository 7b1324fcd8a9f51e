"""All that comes before the first step: the data, the encoder and the heads."""
