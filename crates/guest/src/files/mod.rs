//! `/v1/file`.

mod content;
mod document;
mod draft;
mod editor;
mod failure;
mod grep;
mod ignored;
mod listing;
mod manage;
pub mod place;
mod text;
mod transfer;
mod undo;
mod unpack;
mod walk;
mod watch;

use std::rc::Rc;

use belljar_linux::capabilities::{self, Power};
use belljar_protocol::{
    AbsolutePath, Operation, Reply, Serves,
    draft::Unpack,
    file::{FileEdit, Outcome},
};

use self::failure::Result;
use crate::{companion::Companion, routes::Routes, service::Service};

pub struct Files {
    companion: Rc<Companion>,
    watchers: watch::Watchers,
}

impl Service for Files {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        self.serve(routes, content::read, |call| (&call.file, call.sudo));
        self.serve(routes, content::write, |call| (&call.file, call.sudo));
        self.serve(routes, editor::replace, |call| (&call.file, call.sudo));
        routes.json(&self, async |files, call: FileEdit| {
            let path = call.path.clone();
            let edited = document::edit(&files.companion, call).await;
            failure::reply(FileEdit::INFO.name, path.as_str(), edited)
        });
        self.serve(routes, grep::search, |call| (&call.file, call.sudo));
        self.serve(routes, grep::grep, |call| (&call.path, false));
        self.serve(routes, listing::find, |call| (&call.path, false));
        self.serve(routes, listing::glob, |call| (&call.path, false));
        self.serve(routes, listing::list, |call| (&call.path, false));
        self.serve(routes, manage::stat, |call| (&call.path, false));
        self.serve(routes, manage::mkdir, |call| (&call.path, false));
        self.serve(routes, manage::rename, |call| (&call.destination, false));
        self.serve(routes, manage::copy, |call| (&call.destination, false));
        self.serve(routes, manage::delete, |call| (&call.path, false));

        routes.streaming(&self, async |_, call, input| transfer::upload(call, input).await);
        routes.streaming(&self, async |_, call, _| transfer::download(call).await);
        routes.streaming(&self, async |_, _: Unpack, input| unpack::unpack(input).await);

        routes.streaming(&self, async |files, call, _| files.watchers.create(call).await);
        routes.streaming(&self, async |files, call, _| Ok(files.watchers.list(&call)));
        routes.streaming(&self, async |files, call, _| files.watchers.poll(call).await);
        routes.streaming(&self, async |files, call, _| files.watchers.events(call));
        routes.streaming(&self, async |files, call, _| files.watchers.wait(call).await);
        routes.streaming(&self, async |files, call, _| files.watchers.stop(call).await);
    }
}

impl Files {
    pub fn new(companion: Rc<Companion>) -> Rc<Self> {
        Rc::new(Self { companion, watchers: watch::Watchers::default() })
    }

    /// Serves an operation on the blocking pool. `subject` gives the path that a failure names, and
    /// whether the caller asked for `sudo`.
    fn serve<T: Send + 'static, O: Operation<Output = Outcome<T>>>(
        self: &Rc<Self>,
        routes: &mut Routes,
        work: fn(O) -> Result<Reply<T>>,
        subject: fn(&O) -> (&AbsolutePath, bool),
    ) {
        routes.json(self, async move |_, call: O| {
            let (path, sudo) = subject(&call);
            let path = path.clone();
            let result = blocking(move || match sudo {
                true => capabilities::with(Power::OverrideFileModes, || work(call))?,
                false => work(call),
            });
            failure::reply(O::INFO.name, path.as_str(), result.await)
        });
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    belljar_protocol::blocking(|| Ok(work())).await?
}

/// Lets a file that is being put in place get there, and starts no other. For just before exit.
pub fn finish_changes() {
    std::mem::forget(draft::Turn::take());
}
