//! Finds a sandbox's container again or makes it, and starts its guest.

use std::{cell::OnceCell, path::Path, sync::Arc};

use belljar_docker::{Container, Engine, Image, Login, Source};
use belljar_image::{
    Name,
    credentials::{self, Credential},
};
use belljar_protocol::{ARCHITECTURE, COMPONENTS, Error, Result};

use super::{
    Docker, ORPHAN_GRACE,
    claim::{Claims, Made, Placement},
    furnish, injection,
    plan::{Plan, STATE},
};
use crate::runtime::{Launch, Started, contained, native::InForce};

impl Docker {
    pub(super) async fn start_container(&self, launch: &Launch<'_>) -> Result<Started> {
        let (engine, made) = self.find_engine(launch.folder).await?;
        launch.make_folders()?;
        let plan = Plan::new(launch, &self.settings, &engine, &self.home)?;
        let container = engine.container(&plan.name);
        // The guest of a killed owner may still be saving its state.
        let exists = made.is_some() && container.outwait(ORPHAN_GRACE).await?;
        if made.is_some() && !exists && !engine.has_volume(&plan.state_volume).await? {
            return Err(Error::unavailable(format_args!(
                "the engine at {} no longer has the files of sandbox {}; delete the sandbox",
                engine.socket.display(),
                launch.id
            )));
        }
        furnish::make_mount_points(&plan)?;
        let made = match made {
            Some(made) if exists && made.fingerprint == plan.fingerprint => made,
            earlier => self.make(&engine, &plan, launch, earlier).await?,
        };
        let image = async || self.image(&engine, launch, Some(&made)).await;
        self.inject(&engine, &container, &plan, image).await?;

        let mut config = contained::config(launch, self.settings.exec_gate);
        let limits = InForce::new(launch.resolved.limits);
        config.max_process_memory = plan.spec.limits.memory.is_none().then_some(limits.memory);
        // A rootless engine's user namespace gives the kernel something to count processes by.
        let counts = plan.spec.limits.processes.is_none() && engine.facts.rootless;
        config.max_processes = counts.then_some(limits.processes);
        let greet = async {
            let mut stream = container.start().await?;
            contained::greet(&mut stream, &config).await.map(|()| stream)
        };
        match greet.await {
            Ok(stream) => Ok(Started {
                process: Box::new(container),
                stream: Box::new(stream),
                cgroup: <_>::default(),
                private_folders: Vec::new(),
            }),
            Err(error) => {
                container.kill().await.ok();
                let is_covered = error.message.contains(&plan.secret_name);
                Err(if is_covered { injection::covered() } else { error })
            }
        }
    }

    /// The one that has the sandbox, unless its socket has moved.
    async fn find_engine(&self, folder: &Path) -> Result<(Arc<Engine>, Option<Made>)> {
        let (known, made) = Placement::read(folder)?.map(|it| (it.socket, it.made)).unzip();
        let socket = match &known {
            Some(socket) if socket.exists() => socket.clone(),
            _ => self.socket()?,
        };
        let engine = self.engine(&socket).await.map_err(|error| self.with_remedy(&error))?;
        let placement = Placement { socket, made: made.flatten() };
        if known.as_ref() != Some(&placement.socket)
            && (placement.made.is_none() || self.has_files(&engine, folder).await?)
        {
            placement.write(&self.home, folder)?;
        }
        Ok((engine, placement.made))
    }

    async fn has_files(&self, engine: &Engine, folder: &Path) -> Result<bool> {
        engine.has_volume(&Claims::new(&self.home)?.volume_for(&folder.join(STATE))?.name).await
    }

    async fn make(
        &self,
        engine: &Engine,
        plan: &Plan,
        launch: &Launch<'_>,
        earlier: Option<Made>,
    ) -> Result<Made> {
        let image = self.image(engine, launch, earlier.as_ref()).await?;
        let record = |fingerprint| {
            let made = Some(Made { image: image.id.clone(), fingerprint });
            let placement = Placement { socket: engine.socket.clone(), made };
            placement.write(&self.home, launch.folder).map(|()| placement.made)
        };
        if earlier.is_some() {
            // So that no plan takes a half-made container for its own.
            record(String::new())?;
        }
        let volumes = plan.volumes.iter();
        futures_util::future::try_join_all(
            volumes.map(|volume| engine.make_volume(&volume.name, volume.labels.clone())),
        )
        .await?;
        let container = create(engine, plan, &image).await?;
        furnish::furnish(engine, &container, plan, &image, launch).await?;
        Ok(record(plan.fingerprint.clone())?.expect("it was just set"))
    }

    /// That of the earlier container, as long as the engine has it.
    async fn image(
        &self,
        engine: &Engine,
        launch: &Launch<'_>,
        earlier: Option<&Made>,
    ) -> Result<Image> {
        if let Some(made) = earlier
            && let Some(image) = engine.image(&made.image).await?
        {
            return Ok(image);
        }
        let text = launch.resolved.image.as_ref().or(self.settings.image.as_ref());
        let text = text.ok_or_else(|| {
            let cause =
                "needs one, such as python:3.12-slim; give it, or set `image` for the runtime";
            Error::invalid("image", format!("the runtime {} {cause}", self.name))
        })?;
        let name: Name = text.parse()?;
        // As it was typed first: Podman keeps what it builds under `localhost/`.
        let image = match engine.image(text).await? {
            Some(image) => image,
            None => Self::pull(engine, &name, launch).await?,
        };
        if image.platform != format!("linux/{ARCHITECTURE}") {
            let cause = format!("{text} is for {}, not linux/{ARCHITECTURE}", image.platform);
            return Err(Error::invalid("image", cause));
        }
        Ok(image)
    }

    async fn pull(engine: &Engine, name: &Name, launch: &Launch<'_>) -> Result<Image> {
        let login = credentials::find(name)?.map(|credential| match credential {
            Credential::UsernamePassword(user, password) => Login::Password { user, password },
            Credential::IdentityToken(token) => Login::IdentityToken(token),
        });
        let meter = OnceCell::new();
        let progress = |done, total| {
            let meter = meter.get_or_init(|| launch.images.progress.begin(total));
            meter.update(|now| (now.done, now.total) = (done, total));
        };
        let text = name.to_string();
        let pulled = engine.pull(&text, login.map(|it| (name.login_server(), it)), progress).await;
        pulled.map_err(|error| Error::invalid("image", error))?;
        let gone = || Error::invalid("image", format!("the engine has no {text} after pulling it"));
        engine.image(&text).await?.ok_or_else(gone)
    }
}

/// An engine that cannot see our files goes without the components.
async fn create(engine: &Engine, plan: &Plan, image: &Image) -> Result<Container> {
    let mut spec = plan.spec.clone();
    loop {
        let error = match engine.create(&plan.name, image, &spec).await {
            Err(error) if error.field.is_none() => error,
            outcome => return outcome,
        };
        let blamed = spec.mounts.iter().enumerate().filter_map(|(at, mount)| match &mount.source {
            Source::Host(path) if error.message.contains(&*path.to_string_lossy()) => {
                Some((at, path))
            }
            _ => None,
        });
        match blamed.max_by_key(|(_, path)| path.as_os_str().len()) {
            Some((at, _)) if spec.mounts[at].target == Path::new(COMPONENTS) => {
                spec.mounts.remove(at)
            }
            Some((_, path)) => {
                return Err(Error::unavailable(format_args!(
                    "{} ({error})",
                    furnish::unseen(path)
                )));
            }
            None => return Err(error),
        };
    }
}
