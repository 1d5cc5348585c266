//! Stored episodes as training data.
