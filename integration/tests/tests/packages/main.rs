//! Black-box tests of `aio-pkg`, on the host and inside sandboxes.
