//! `/v1/file`.

use crate::operation::operations;

operations! {}
