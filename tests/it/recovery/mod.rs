//! Runs that outlive faults.
