//! Volumes, and finding them and containers again by their labels.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use belljar_protocol::Result;
use bollard::{
    models::VolumeCreateRequest,
    query_parameters::{ListContainersOptions, ListVolumesOptions, RemoveVolumeOptions},
};

use crate::{Engine, cannot, if_found};

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Container,
    Volume,
}

#[derive(Debug)]
pub struct Labelled {
    pub kind: Kind,
    pub name: String,
    pub labels: HashMap<String, String>,
}

impl Engine {
    pub async fn has_volume(&self, name: &str) -> Result<bool> {
        Ok(if_found("look up a volume", self.client.inspect_volume(name).await)?.is_some())
    }

    /// One that exists stays as it is.
    pub async fn make_volume(&self, name: &str, labels: Labels) -> Result<()> {
        let labels = Some(labels.into_iter().collect());
        let request = VolumeCreateRequest { name: Some(name.into()), labels, ..<_>::default() };
        match self.client.create_volume(request).await {
            // Podman refuses the slower of two who make it at once.
            Err(failure) if !self.has_volume(name).await? => Err(cannot("make a volume", failure)),
            _ => Ok(()),
        }
    }

    /// Containers come first, which is the order to remove them in.
    pub async fn labelled(&self, label: &str, value: &str) -> Result<Vec<Labelled>> {
        let filters = Some([("label".into(), vec![format!("{label}={value}")])].into());
        let all = ListContainersOptions { all: true, filters: filters.clone(), ..<_>::default() };
        let (containers, volumes) = tokio::try_join!(
            self.client.list_containers(Some(all)),
            self.client.list_volumes(Some(ListVolumesOptions { filters })),
        )
        .map_err(|failure| cannot("list containers and volumes", failure))?;
        let containers = containers.into_iter().filter_map(|container| {
            let name = container.names?.first()?.trim_start_matches('/').into();
            Some(Labelled { kind: Kind::Container, name, labels: container.labels? })
        });
        let volumes = volumes.volumes.into_iter().flatten();
        let volumes =
            volumes.map(|it| Labelled { kind: Kind::Volume, name: it.name, labels: it.labels });
        Ok(containers.chain(volumes).collect())
    }

    /// A volume that a container has is refused.
    pub async fn remove(&self, item: &Labelled) -> Result<()> {
        if item.kind == Kind::Container {
            return self.container(&item.name).remove().await;
        }
        let removed = self.client.remove_volume(&item.name, None::<RemoveVolumeOptions>).await;
        if_found(format_args!("remove the {item}"), removed).map(drop)
    }
}

impl fmt::Display for Labelled {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind == Kind::Container { "container" } else { "volume" };
        write!(out, "{kind} {}", self.name)
    }
}
