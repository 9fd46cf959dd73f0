//! The unsafe calls of `aio-wasm`. Wasmtime's are in a macro, so that no other program depends on it.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Loads the `wasmtime::Module` in `$file`, which runs as native code.
///
/// The file must be one that `aio-backend` has taken from its cache and checked.
#[macro_export]
macro_rules! load_compiled_module {
    ($engine:expr, $file:expr) => {{
        let (engine, mut file): (&::wasmtime::Engine, ::std::fs::File) = ($engine, $file);
        // SAFETY: an entry of the cache holds what `Module::serialize` gave, which its checksum has just shown.
        // It is only ever replaced by a rename, so the mapping does not change.
        #[allow(unsafe_code)]
        unsafe {
            // Code cannot be mapped from a filesystem that is mounted `noexec`.
            ::wasmtime::Module::deserialize_open_file(engine, file.try_clone()?).or_else(|_| {
                let mut bytes = Vec::new();
                ::std::io::Read::read_to_end(&mut file, &mut bytes)?;
                ::wasmtime::Module::deserialize(engine, bytes)
            })
        }
    }};
}

/// A copy of the descriptor that this process has inherited under `number`.
pub fn inherited(number: RawFd) -> rustix::io::Result<OwnedFd> {
    // SAFETY: the call touches no memory, and returns a new descriptor that nothing else owns.
    unsafe {
        crate::check(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3))
            .map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    }
}
