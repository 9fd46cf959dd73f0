//! Events, as clients and the log get them.
