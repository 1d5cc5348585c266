//! Reading results.
