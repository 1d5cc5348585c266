//! `unirun serve`: episodes for a trainer, over HTTP.

mod admission;
mod breakers;
mod http;
mod request;
mod rollout;
mod service;
mod slots;
mod store;
mod token;

pub use http::listen;
pub use service::Service;
pub use store::{Keep, Store};
pub use token::Token;
