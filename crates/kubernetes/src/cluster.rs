//! Calls to the API server.

use std::{collections::BTreeMap, io, time::Duration};

use belljar_protocol::{Error, Result, wire};
use futures_util::{StreamExt, stream::BoxStream};
use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use kube::Client;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::timeout};

use crate::{Access, connect::explain, manifest};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Above the largest object that etcd stores.
const MAX_OBJECT: usize = 8 << 20;

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pod,
    Claim,
}

impl Kind {
    fn plural(self) -> &'static str {
        match self {
            Self::Pod => "pods",
            Self::Claim => "persistentvolumeclaims",
        }
    }
}

/// It connects on first use.
pub struct Cluster {
    access: Access,
    client: Mutex<Option<Client>>,
}

impl Cluster {
    pub fn new(access: Access) -> Self {
        Self { access, client: Mutex::default() }
    }

    pub async fn namespace(&self) -> Result<String> {
        Ok(self.client().await?.default_namespace().into())
    }

    /// By name, the labels of those that have all of `labels`, and are not being deleted.
    pub async fn list(&self, kind: Kind, labels: &Labels) -> Result<BTreeMap<String, Labels>> {
        let terms: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let list = self.find(kind.plural(), ("labelSelector", &terms.join(","))).await?;
        let all = items(&list["items"]).iter().map(|item| &item["metadata"]);
        let object = |metadata: &Value| {
            let labels = metadata["labels"].as_object().into_iter().flatten();
            let labels = labels.map(|(name, value)| (name.clone(), text(value).into())).collect();
            (text(&metadata["name"]).into(), labels)
        };
        Ok(all.filter(|metadata| metadata["deletionTimestamp"].is_null()).map(object).collect())
    }

    pub async fn add_labels(&self, kind: Kind, name: &str, labels: &Labels) -> Result<()> {
        let path = self.path(&format!("{}/{name}", kind.plural()), &[]).await?;
        let patch = json!({ "metadata": { "labels": labels } });
        self.call(Method::PATCH, &path, Some(patch), None).await.map(drop)
    }

    /// Tells whether it was there. It goes once its processes have ended, or its pod has gone.
    pub async fn delete(&self, kind: Kind, name: &str) -> Result<bool> {
        let path = format!("{}/{name}", kind.plural());
        // Never 0, which removes a pod from the API while it may still run.
        let path = self.path(&path, &[("gracePeriodSeconds", "2")]).await?;
        Ok(self.call(Method::DELETE, &path, None, Some(StatusCode::NOT_FOUND)).await?.is_some())
    }

    /// Makes the NetworkPolicy that cuts off the pods with `labels`, unless it is there.
    pub async fn isolate(&self, labels: &Labels) -> Result<()> {
        let namespace = self.namespace().await?;
        let all = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies");
        let ours = format!("{all}/{}", manifest::POLICY);
        if self.call(Method::GET, &ours, None, Some(StatusCode::NOT_FOUND)).await?.is_none() {
            let policy = Some(manifest::policy(labels));
            self.call(Method::POST, &all, policy, Some(StatusCode::CONFLICT)).await.map_err(
                |error| {
                    Error::unavailable(format_args!(
                        "pods in {namespace} would have direct egress, as it lacks the \
                         NetworkPolicy {}; {error}",
                        manifest::POLICY
                    ))
                },
            )?;
        }
        Ok(())
    }

    pub(crate) async fn create(&self, kind: Kind, object: Value) -> Result<()> {
        let path = self.path(kind.plural(), &[]).await?;
        self.call(Method::POST, &path, Some(object), None).await.map(drop)
    }

    pub(crate) async fn find(&self, plural: &str, selector: (&str, &str)) -> Result<Value> {
        let path = self.path(plural, &[selector]).await?;
        Ok(self.call(Method::GET, &path, None, None).await?.unwrap_or_default())
    }

    /// The changes after `version`, for as long as the server cares to send them.
    pub(crate) async fn watch(
        &self,
        selector: (&str, &str),
        version: &str,
    ) -> Result<BoxStream<'static, io::Result<Value>>> {
        let query = [selector, ("watch", "true"), ("resourceVersion", version)];
        let request = request(Method::GET, &self.path("pods", &query).await?, None)?;
        let client = self.client().await?;
        let response = self.answer(client.send(request.map(Into::into))).await?;
        if !response.status().is_success() {
            let status = response.status();
            return Err(Error::unavailable(format_args!("pods cannot be watched: {status}")));
        }
        let body = response.into_body().map_err(io::Error::other).boxed_unsync();
        Ok(wire::read_json_lines(body, MAX_OBJECT).boxed())
    }

    pub(crate) async fn path(&self, rest: &str, query: &[(&str, &str)]) -> Result<String> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        Ok(format!("/api/v1/namespaces/{}/{rest}?{query}", self.namespace().await?))
    }

    /// `None` for the status that is `expected`.
    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        expected: Option<StatusCode>,
    ) -> Result<Option<Value>> {
        let (client, request) = (self.client().await?, request(method, path, body)?);
        let exchange = async {
            match client.request_text(request).await {
                Ok(text) => serde_json::from_str(&text).map(Some).map_err(kube::Error::SerdeError),
                Err(kube::Error::Api(status)) if expected.is_some_and(|it| it == status.code) => {
                    Ok(None)
                }
                Err(error) => Err(error),
            }
        };
        self.answer(exchange).await
    }

    pub(crate) async fn answer<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let cause = match timeout(ANSWER_TIMEOUT, call).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) => format!("the cluster refused: {}", status.message),
            Ok(Err(error)) => format!("the cluster cannot be reached: {}", explain(&error)),
            Err(_) => format!("the cluster did not answer in {} seconds", ANSWER_TIMEOUT.as_secs()),
        };
        // Its credentials may have expired.
        self.client.lock().await.take();
        Err(Error::unavailable(cause))
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        let mut client = self.client.lock().await;
        match &*client {
            Some(client) => Ok(client.clone()),
            None => Ok(client.insert(Box::pin(self.access.connect()).await?).clone()),
        }
    }
}

pub(crate) fn request(method: Method, path: &str, body: Option<Value>) -> Result<Request<Vec<u8>>> {
    let media = match method {
        Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, media);
    (request.body(body.as_ref().map(wire::to_json).unwrap_or_default()))
        .map_err(|error| Error::unavailable(format_args!("{path}: {error}")))
}

/// A field that is absent is empty.
pub(crate) fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

pub(crate) fn items(field: &Value) -> &[Value] {
    field.as_array().map_or(&[], Vec::as_slice)
}
