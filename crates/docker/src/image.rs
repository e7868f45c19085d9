//! The engine's images.

use std::{collections::HashMap, pin::pin};

use belljar_protocol::Result;
use bollard::{
    auth::DockerCredentials,
    query_parameters::{CreateImageOptions, InspectImageOptions},
};
use futures_util::TryStreamExt;

use crate::{Engine, cannot, if_found};

#[derive(Debug)]
pub struct Image {
    pub id: String,
    /// Such as `linux/amd64`.
    pub platform: String,
    /// The names of those that it sets.
    pub variables: Vec<String>,
}

pub enum Login {
    Password { user: String, password: String },
    IdentityToken(String),
}

impl Engine {
    pub async fn image(&self, name: &str) -> Result<Option<Image>> {
        let step = format!("look up the image {name}");
        Ok(if_found(step, self.client.inspect_image(name, None::<InspectImageOptions>).await)?.map(
            |found| {
                let env = found.config.and_then(|config| config.env).unwrap_or_default();
                let names = env.iter().filter_map(|it| Some(it.split_once('=')?.0.to_owned()));
                let platform =
                    [found.os, found.architecture].map(Option::unwrap_or_default).join("/");
                Image { id: found.id.unwrap_or_default(), platform, variables: names.collect() }
            },
        ))
    }

    /// `name` has a tag or digest, or the engine would fetch every tag. `progress` gets the bytes
    /// downloaded, and those known of so far.
    pub async fn pull(
        &self,
        name: &str,
        login: Option<(&str, Login)>,
        progress: impl Fn(u64, u64),
    ) -> Result<()> {
        let credentials = login.map(|(server, login)| {
            let base = DockerCredentials { serveraddress: Some(server.into()), ..<_>::default() };
            match login {
                Login::Password { user, password } => {
                    DockerCredentials { username: Some(user), password: Some(password), ..base }
                }
                Login::IdentityToken(token) => {
                    DockerCredentials { identitytoken: Some(token), ..base }
                }
            }
        });
        let options = CreateImageOptions { from_image: Some(name.into()), ..<_>::default() };
        let mut news = pin!(self.client.create_image(Some(options), None, credentials));
        let mut layers = HashMap::<_, (u64, u64)>::new();
        let failed = |failure| cannot(format_args!("pull {name}"), failure);
        while let Some(item) = news.try_next().await.map_err(failed)? {
            let (done, total) = layers.entry(item.id).or_default();
            let bytes = |number: Option<i64>| number.unwrap_or(0).try_into().unwrap_or(0);
            match (item.status.as_deref(), item.progress_detail) {
                (Some("Downloading"), Some(detail)) => {
                    (*done, *total) = (bytes(detail.current), bytes(detail.total));
                }
                (Some("Download complete"), _) => *done = *total,
                _ => continue,
            }
            progress(layers.values().map(|it| it.0).sum(), layers.values().map(|it| it.1).sum());
        }
        Ok(())
    }
}
