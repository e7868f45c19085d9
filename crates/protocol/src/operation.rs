//! An operation is declared once. Routes, the OpenAPI document and the guard derive from it.

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::Guarded;

/// A request to a guest. The implementing type holds the parameters.
pub trait Operation: Guarded + Serialize + DeserializeOwned + JsonSchema {
    /// The `data` of the [`Reply`](crate::Reply), or each item of a stream.
    type Output: Serialize + DeserializeOwned + JsonSchema + Send + 'static;
    const INFO: Info;
}

/// An operation whose type is no longer known, so that the code which all pass is compiled once.
pub struct AnyOperation {
    pub info: Info,
    pub parameters: Box<dyn Guarded>,
}

impl<O: Operation> From<O> for AnyOperation {
    fn from(operation: O) -> Self {
        Self { info: O::INFO, parameters: Box::new(operation) }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Info {
    /// Such as `shell.exec`.
    pub name: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    pub shape: Shape,
    /// `None` keeps the operation off the REST API.
    pub route: Option<Route>,
}

/// Whether an operation can change anything in the sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    Changes,
}

/// What travels besides the parameters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// The answer is one JSON [`Reply`](crate::Reply).
    Json,
    /// Bytes follow the parameters; the answer is as for `Json`.
    Upload,
    /// The answer is raw bytes.
    Download,
    /// The answer is a stream of server-sent events.
    Events,
    /// [`Frame`](crate::frame::Frame)s flow both ways.
    Duplex,
}

/// A `{name}` in the path fills the parameter of that name. The others come from the JSON body, if
/// the method has one, or else from the query. A `{*name}` takes the rest of the path.
#[derive(Debug, Clone, Copy)]
pub struct Route {
    pub method: Method,
    pub path: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Get,
    Post,
    Put,
    Patch,
    Delete,
    DeleteWithBody,
}

impl Method {
    pub const fn has_body(self) -> bool {
        matches!(self, Self::Post | Self::Put | Self::Patch | Self::DeleteWithBody)
    }
}

/// Does something for each operation type, such as adding its route.
pub trait Visitor {
    fn visit<O: Operation>(&mut self);
}

/// Declares a module's operations, and a `visit` function over them.
macro_rules! operations {
    ($(
        $(#[doc = $doc:literal])+
        $name:literal: $request:ty => $output:ty, $effect:ident, $shape:ident
        $(, $method:ident $path:literal)?;
    )*) => {
        $(impl $crate::Operation for $request {
            type Output = $output;
            const INFO: $crate::Info = $crate::Info {
                name: $name,
                description: concat!($($doc),+).trim_ascii(),
                effect: $crate::Effect::$effect,
                shape: $crate::Shape::$shape,
                route: $crate::operation::operations!(@route $($method $path)?),
            };
        })*

        pub(crate) fn visit(_visitor: &mut impl $crate::Visitor) {
            $(_visitor.visit::<$request>();)*
        }
    };
    (@route) => { None };
    (@route $method:ident $path:literal) => {
        Some($crate::Route { method: $crate::Method::$method, path: $path })
    };
}
pub(crate) use operations;
