//! Settings of the C library's allocator.

/// Keeps a few megabytes of freed memory. Otherwise the buffers of each relayed message are given
/// back to the kernel, and the page faults take more time than the copying.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    {
        use super::abi::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD};
        use std::ffi::c_int;

        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        mallopt(M_MMAP_THRESHOLD, 1 << 20);
        mallopt(M_TRIM_THRESHOLD, 4 << 20);
    }
}
