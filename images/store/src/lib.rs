//! Content-addressed layers and the names of images.
