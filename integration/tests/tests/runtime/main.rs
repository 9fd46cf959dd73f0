//! The black-box tests of `aio-runtime`, in one executable because linking many is slow.

mod lifecycle;
