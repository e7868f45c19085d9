//! `/v1/shell`.

use crate::operation::operations;

operations! {}
