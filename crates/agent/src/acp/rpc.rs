//! JSON-RPC messages, one to a line. Their reader sets the pace, so no peer can fill our memory.

use belljar_protocol::json::check_values;
use serde::Deserialize;
use serde_json::{Value, json};

pub use super::schema::Error as Fault;

pub const MAX_LINE: usize = 32 << 20;

pub enum Message {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { id: Value, outcome: Result<Value, Fault> },
}

impl Message {
    pub fn parse(line: &[u8]) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Fields {
            id: Option<Value>,
            method: Option<String>,
            #[serde(default)]
            params: Value,
            #[serde(default)]
            result: Value,
            error: Option<Fault>,
        }
        check_values(line).map_err(|error| Fault::invalid_request().data(error.to_string()))?;
        let fields = serde_json::from_slice(line).map_err(|error| match error.is_data() {
            true => Fault::invalid_request().data(error.to_string()),
            false => Fault::parse_error().data(error.to_string()),
        });
        let Fields { id, method, params, result, error } = fields?;
        match (id, method) {
            (Some(id), Some(method)) => Ok(Self::Request { id, method, params }),
            (None, Some(method)) => Ok(Self::Notification { method, params }),
            (id, None) => {
                Ok(Self::Response { id: id.into(), outcome: error.map_or(Ok(result), Err) })
            }
        }
    }

    pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Self {
        Self::Request { id: id.into(), method: method.into(), params }
    }

    pub fn notification(method: &str, params: Value) -> Self {
        Self::Notification { method: method.into(), params }
    }

    pub fn into_line(self) -> Vec<u8> {
        let mut message = match self {
            Self::Request { id, method, params } => {
                json!({ "id": id, "method": method, "params": params })
            }
            Self::Notification { method, params } => json!({ "method": method, "params": params }),
            Self::Response { id, outcome: Ok(result) } => json!({ "id": id, "result": result }),
            Self::Response { id, outcome: Err(fault) } => json!({ "id": id, "error": fault }),
        };
        message["jsonrpc"] = "2.0".into();
        format!("{message}\n").into_bytes()
    }
}
