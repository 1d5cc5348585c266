//! `unirun serve`: episodes for a trainer, over HTTP.

mod batch;
mod breakers;
mod endpoint;
mod error;
mod grade;
mod http;
mod job;
mod openapi;
mod request;
mod rollouts;
mod routes;
mod row;
mod service;
mod session;
mod slots;
mod store;
mod tasks;
mod token;

pub use http::listen;
pub use service::{Service, Shutdown};
pub use store::{Keep, Store};
pub use token::Token;
