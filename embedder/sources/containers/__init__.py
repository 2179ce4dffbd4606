"""Datasets in the formats that surveys ship: Parquet, the Multimodal Universe, WebDataset, zip and tar."""
