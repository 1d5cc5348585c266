//! Episodes for a trainer, over HTTP.
