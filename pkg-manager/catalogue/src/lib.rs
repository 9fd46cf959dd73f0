//! Self-contained trees of files from the host, apt, conda-forge or a folder.
