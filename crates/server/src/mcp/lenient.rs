//! Takes `"arguments": null`, which clients in Go and Python send for none, and the SDK refuses.

use bytes::Bytes;
use rmcp::{
    RoleServer,
    model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use serde_json::{Value, json};

/// A call without arguments is no longer than this.
const SHORT: usize = 64 << 10;

pub struct Lenient<T>(pub T);

impl<T: Transport<RoleServer>> Transport<RoleServer> for Lenient<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.0.receive().await?;
        let is_unknown = matches!(
            &message,
            JsonRpcMessage::Request(it) if matches!(it.request, ClientRequest::CustomRequest(_))
        );
        let mended = is_unknown.then(|| json!(message)).and_then(without_null);
        Some(mended.and_then(|json| serde_json::from_value(json).ok()).unwrap_or(message))
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.0.close().await
    }
}

pub fn body(bytes: Bytes) -> Bytes {
    let message = (bytes.len() <= SHORT).then(|| serde_json::from_slice(&bytes).ok()).flatten();
    message.and_then(without_null).map_or(bytes, |message| message.to_string().into())
}

/// `None` if it needs no change.
fn without_null(mut message: Value) -> Option<Value> {
    let arguments = message.pointer_mut("/params/arguments").filter(|it| it.is_null())?;
    *arguments = json!({});
    Some(message)
}
