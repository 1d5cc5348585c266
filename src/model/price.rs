//! `agent.model.price`: the cost of a million tokens of each kind, in any one currency.

use crate::base::typed::{self, Invalid};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::str::FromStr;

#[derive(Debug, Clone, Copy, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Amount,
    pub output: Amount,
    /// Input that is read from the cache. The default is `input`.
    pub cached: Option<Amount>,
    /// Input that is written to the cache. The default is `input`.
    pub cache_write: Option<Amount>,
    /// The default is `output`.
    pub reasoning: Option<Amount>,
}

/// A sum of money.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Amount(pub f64);

crate::base::schema::describe!(Amount, |_| {
    "type": ["number", "string"], "minimum": 0, "pattern": crate::base::schema::NUMBER_PATTERN
});

impl TryFrom<Value> for Amount {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let amount = typed::number(&value).filter(|number| (0.0..=1e15).contains(number)).map(Self);
        amount.ok_or_else(|| format!("{value}, expected a number from 0 up, such as 2.5"))
    }
}

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        typed::parse(text)
    }
}
