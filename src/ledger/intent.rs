//! An intent: the hub's note that it is about to have money moved outside the ledger, such as on a chain.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::json::json_value;

/// The ledger stores an intent without looking inside. Each way to pay reads its own, as its own type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// The name of the way to pay.
    #[serde(default = "method_in_layout_2")]
    pub method: String,
    #[serde(flatten)]
    details: Map<String, Value>,
}

/// Ledger layout 2 did not name the method, because it had only this one.
fn method_in_layout_2() -> String {
    "exact".into()
}

impl Intent {
    /// `details` must serialise as a JSON object.
    pub fn new(method: &str, details: &impl Serialize) -> Self {
        let details = match json_value(details) {
            Value::Object(fields) => fields,
            _ => Map::new(),
        };
        Self { method: method.into(), details }
    }

    pub fn details<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.details).map_err(|cause| Error::internal(format_args!("unreadable intent: {cause}")))
    }
}
