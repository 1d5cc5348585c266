//! Agents behind the proxy.
