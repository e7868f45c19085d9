//! From an event to a run in the queue, which is on the disk before anyone is told of it.

use belljar_protocol::{Code, Error, Result};
use belljar_store::Enqueued;
use http::HeaderMap;

use crate::{
    Automations, Definition, Receipt, Run, RunStatus, Sample, Source, Trial, blocking,
    catalog::Stored,
    event::{Event, VARIABLES},
    filter,
    record::{Input, Record},
    run::Checkout,
    sources::{self, Delivery},
    template::render,
};

pub const MAX_DELIVERY: usize = 5 << 20;

impl Automations {
    /// For before a delivery is read, so that strangers cannot make the server hold any.
    pub fn check_hook(&self, hook: &str) -> Result<()> {
        match self.manager.store().automations::<Stored>(Some(hook))?.is_empty() {
            true => Err(no_hook(hook)),
            false => Ok(()),
        }
    }

    /// Offers a delivery to each automation on `hook` whose secret signed it.
    pub async fn deliver(self, hook: String, headers: HeaderMap, body: Vec<u8>) -> Result<Receipt> {
        blocking(move || {
            let mut receipt = Receipt::default();
            let mut outcome = Err(no_hook(&hook));
            for (stored, _) in self.manager.store().automations::<Stored>(Some(&hook))? {
                match self.verify(&stored, &headers, &body) {
                    Ok(delivery) => outcome = Ok(self.offer(stored, delivery, &mut receipt)?),
                    Err(error) => outcome = outcome.or(Err(error)),
                }
            }
            outcome.map(|()| receipt)
        })
        .await
    }

    fn verify(&self, stored: &Stored, headers: &HeaderMap, body: &[u8]) -> Result<Delivery> {
        let trigger = &stored.definition.trigger;
        let name = trigger.secret().expect("only such a trigger has a hook");
        let secret = self.manager.reveal_secret(name, None).map_err(|error| {
            tracing::warn!("automation {}: {error}", stored.name);
            Error::unavailable("this hook has no signing secret yet")
        })?;
        sources::open(trigger.source, &secret, headers, body)
    }

    fn offer(&self, stored: Stored, delivery: Delivery, receipt: &mut Receipt) -> Result<()> {
        let (Stored { name, definition, .. }, Delivery { event, keys, challenge }) =
            (stored, delivery);
        if challenge.is_some() {
            receipt.challenge = challenge;
            return Ok(());
        }
        let known = self.known_thread(&name, &event)?;
        if let Some(reason) = self.objection(&name, &definition, &event, known.as_deref())? {
            receipt.ignored.insert(name, reason);
            return Ok(());
        }
        let thread = known.or_else(|| event.thread.clone());
        let record = Record::new(&name, definition.trigger.source, &event, thread);
        match self.enqueue(&record, &Input { definition, event }, &keys)? {
            true => receipt.runs.push(record.run.id),
            false => drop(receipt.ignored.insert(name, "it was delivered before".into())),
        }
        Ok(())
    }

    /// Queues a run on the caller's authority, whatever the trigger's filters say.
    pub async fn start(&self, name: &str, sample: Sample, key: Option<&[u8]>) -> Result<Run> {
        let definition = self.stored(name)?.0.definition;
        let event = self.event_of(&definition, sample)?;
        Checkout::plan(&self.manager, &definition, &event, name)?;
        let thread = self.known_thread(name, &event)?.or_else(|| event.thread.clone());
        let mut record = Record::new(name, Source::Manual, &event, thread);
        record.run.sender = self.manager.actor().into();
        let (this, keys) = (self.clone(), Vec::from_iter(key.map(|key| [b"start ", key].concat())));
        blocking(move || match this.enqueue(&record, &Input { definition, event }, &keys)? {
            true => Ok(record.run),
            false => Err(Error::new(Code::Conflict, "this idempotency key has started a run")),
        })
        .await
    }

    /// `definition` need not have been accepted.
    pub fn trial(&self, name: &str, definition: &Definition, sample: Sample) -> Result<Trial> {
        self.check(name, definition)?;
        let is_delivery = sample.payload.is_some();
        let event = self.event_of(definition, sample)?;
        let known = self.known_thread(name, &event)?;
        let reason = self.objection(name, definition, &event, known.as_deref())?;
        let reason = reason.filter(|_| is_delivery);
        let checkout = Checkout::plan(&self.manager, definition, &event, name)?;
        let (repository, revision) = checkout.map(|it| (it.url, it.revision)).unzip();
        let variables = VARIABLES.map(|name| (name.to_owned(), event.values(name).join(", ")));
        let env = definition.env.iter().map(|(name, value)| (name.clone(), render(value, &event)));
        Ok(Trial {
            starts: reason.is_none(),
            reason,
            variables: variables.into_iter().filter(|(_, value)| !value.is_empty()).collect(),
            prompt: definition.prompt.as_ref().map(|prompt| render(prompt, &event)),
            command: definition.command.clone(),
            env: env.collect(),
            repository,
            revision,
            reply_to: definition.place_for(&event).cloned(),
        })
    }

    fn event_of(&self, definition: &Definition, sample: Sample) -> Result<Event> {
        let Sample { event: kind, payload, text } = sample;
        let source = definition.trigger.source;
        let event = match payload {
            Some(_) if source == Source::Github && kind.is_none() => {
                return Err(Error::invalid("event", "name the kind of event, such as issues"));
            }
            Some(payload) => sources::read(source, &kind.unwrap_or_default(), payload),
            None => Event {
                name: "manual".into(),
                sender: self.manager.actor().into(),
                ..Event::default()
            },
        };
        Ok(Event { text: text.unwrap_or(event.text), ..event })
    }

    fn objection(
        &self,
        name: &str,
        definition: &Definition,
        event: &Event,
        thread: Option<&str>,
    ) -> Result<Option<String>> {
        let Some(reason) = filter::objection(definition, event, false) else { return Ok(None) };
        let Some(thread) = thread.filter(|_| event.is_comment) else { return Ok(Some(reason)) };
        // A stranger's attempt opens no thread in which the filters would be waived.
        let runs = self.manager.store().runs_in::<Record>(name, thread)?;
        let has_run = runs.iter().any(|it| it.run.status != RunStatus::Skipped);
        Ok(filter::objection(definition, event, has_run))
    }

    fn known_thread(&self, name: &str, event: &Event) -> Result<Option<String>> {
        event.thread.as_ref().map_or(Ok(None), |place| self.manager.store().thread(name, place))
    }

    /// Returns false if the automation has seen one of `keys`. Blocks.
    pub(crate) fn enqueue(&self, record: &Record, input: &Input, keys: &[Vec<u8>]) -> Result<bool> {
        let digest = |key: &Vec<u8>| {
            let whole = blake3::hash(&[record.run.automation.as_bytes(), b" ", key].concat());
            *whole.as_bytes().first_chunk().expect("it has 32 bytes")
        };
        let keys: Vec<_> = keys.iter().map(digest).collect();
        let input = serde_json::to_string(input).map_err(Error::failed)?;
        let (store, room) = (self.manager.store(), self.manager.settings().automations.max_queued);
        let enqueued = store.enqueue(record, &input, &keys, room)?;
        if enqueued == Enqueued::Full {
            return Err(Error::unavailable(format_args!("{room} runs are waiting; try later")));
        }
        // Also for a duplicate, whose first delivery may have been cut off before this.
        let synced = store.sync();
        self.wake();
        synced.map(|()| enqueued == Enqueued::New)
    }
}

fn no_hook(hook: &str) -> Error {
    Error::not_found(format_args!("there is no hook {hook:?}"))
}
