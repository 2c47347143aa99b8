"""Pictures: one file, a flat folder, class subfolders, or a list of ``path label`` lines."""
