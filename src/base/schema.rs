//! JSON Schemas for the types that configs share.

use super::typed::{AtLeast, OneOrMany, Seconds, Variables};
use schemars::{JsonSchema, Schema, SchemaGenerator};

/// Generates the schema of a registered config.
pub type Describe = fn(&mut SchemaGenerator) -> Schema;

/// Implements `JsonSchema` for a type with a custom `Deserialize`: `describe!(Type, |generator|
/// {"type": "string"})`.
macro_rules! describe {
    (for [$($parameter:tt)*] $type:ty, |$generator:pat_param| $schema:tt) => {
        impl<$($parameter)*> schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
    ($type:ty, $($rest:tt)*) => {
        $crate::base::schema::describe!(for [] $type, $($rest)*);
    };
}
pub(crate) use describe;

/// Matches a number that is written as a string.
pub const NUMBER_PATTERN: &str = r"^\s*[-+.0-9eE]+\s*$";

describe!(Seconds, |_| {
    "type": ["number", "string"], "exclusiveMinimum": 0, "maximum": 1e9, "pattern": NUMBER_PATTERN
});
describe!(Variables, |_| {
    "type": "object", "additionalProperties": {"type": ["string", "integer", "boolean"]}
});

describe!(for [const MIN: u32] AtLeast<MIN>, |_| {
    "type": ["integer", "string"], "minimum": MIN, "maximum": 1e9, "pattern": NUMBER_PATTERN
});
describe!(for [T: JsonSchema] OneOrMany<T>, |generator| {
    "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()]
});
