//! The browser's tools, on real pages.
