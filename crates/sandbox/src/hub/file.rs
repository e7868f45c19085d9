//! Edits `mcp.json`, and keeps the entries and keys that it is not asked about.

use std::{path::PathBuf, sync::Mutex};

use belljar_protocol::{Error, Result, hub::McpServer, lock, wire};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::config::{check, parse, read_if_there};
use crate::{Home, disk};

#[derive(Default, Serialize, Deserialize)]
struct File {
    #[serde(rename = "mcpServers")]
    servers: Map<String, Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Home {
    pub(crate) fn mcp_file(&self) -> PathBuf {
        self.config().join("mcp.json")
    }

    /// As they are written, with no variable filled in.
    pub fn mcp_servers(&self) -> Result<Vec<(String, McpServer)>> {
        let servers = self.read_mcp_file()?.servers.into_iter().filter(|(_, it)| !it.is_null());
        servers.map(|(name, it)| Ok((name.clone(), parse(&name, &wire::to_json(&it))?))).collect()
    }

    /// Refuses `${NAME}`, by which a caller could have the host's variables sent anywhere.
    pub fn set_mcp_server(&self, name: &str, server: &McpServer) -> Result<()> {
        check(name, server).map_err(|cause| Error::invalid("server", cause))?;
        let (mut entry, usual) = (json!(server), json!(McpServer::default()));
        if entry.to_string().contains("${") {
            let cause = "the host's variables, as ${NAME}, can be used only by editing mcp.json";
            return Err(Error::invalid("server", cause));
        }
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|key, value| *value != usual[key]);
        }
        self.edit_mcp_file(|servers| {
            servers.insert(name.into(), entry);
            Ok(())
        })
    }

    pub fn remove_mcp_server(&self, name: &str) -> Result<()> {
        let absent = || Error::not_found(format_args!("mcp.json has no server {name:?}"));
        self.edit_mcp_file(|servers| servers.shift_remove(name).map(drop).ok_or_else(absent))
    }

    fn read_mcp_file(&self) -> Result<File> {
        let path = self.mcp_file();
        read_if_there(&path)?.map_or(Ok(File::default()), |bytes| parse(&path.display(), &bytes))
    }

    fn edit_mcp_file(
        &self,
        edit: impl FnOnce(&mut Map<String, Value>) -> Result<()>,
    ) -> Result<()> {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = lock(&ALONE);
        let mut file = self.read_mcp_file()?;
        edit(&mut file.servers)?;
        disk::replace(&self.mcp_file(), &format!("{:#}\n", json!(file)))
    }
}
