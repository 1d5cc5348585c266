//! The `kubernetes` provider.
