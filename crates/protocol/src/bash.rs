//! `/v1/bash`.

use crate::operation::operations;

operations! {}
