//! Black-box tests of `aio-image`, and of `aio-run` on its images.
