"""Where images are kept: a folder, S3-compatible storage, or a PACS."""
