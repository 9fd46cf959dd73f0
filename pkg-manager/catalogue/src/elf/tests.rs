//! Rewritten files run, and damaged ones are refused.
