//! VS Code and JupyterLab. Each call is one connection to the program's web server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Guarded, Span, operation::operations};

operations! {
    /// Connect to VS Code, which is started if need be. The bytes flow both ways.
    "editor.connect": ConnectEditor => (), Changes, Duplex;
    /// Connect to JupyterLab, which is started if need be. The bytes flow both ways.
    "jupyter.lab": ConnectLab => (), Changes, Duplex;
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectEditor {
    /// It stops after this long without connections or work. 0 is never.
    pub idle_timeout: Span,
    /// Where browsers find the sandbox's ports, with `{{port}}` for the number.
    pub port_url: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectLab {
    /// It stops after this long without connections or work. 0 is never.
    pub idle_timeout: Span,
}

// The program's whole run is the step, and not each connection.
impl Guarded for ConnectEditor {
    fn is_step(&self) -> bool {
        false
    }
}

impl Guarded for ConnectLab {
    fn is_step(&self) -> bool {
        false
    }
}
