//! Looking up host names from a static program that runs in a foreign root.

/// Limits glibc to `/etc/hosts` and DNS, which are built in. Any other service that the root's
/// `nsswitch.conf` names would be loaded from that root, whose C library is not this one.
pub fn use_built_in_services() {
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: the declaration is that of <nss.h>. Both strings are terminated and static, and glibc only
        // reads them. It takes no lock for the change, so `Once` keeps two calls apart.
        ONCE.call_once(|| _ = unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) });
    }
}
