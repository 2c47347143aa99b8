"""Arrow and Feather files, and the folders that Hugging Face saves."""
