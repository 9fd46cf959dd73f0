//! The one extractor and packer, for layers and packages alike.
