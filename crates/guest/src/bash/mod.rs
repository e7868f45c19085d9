//! `/v1/bash`.

use std::rc::Rc;

use crate::{routes::Routes, service::Service, workload::Workload};

pub struct Bash {
    workload: Rc<Workload>,
}

impl Bash {
    pub fn new(workload: Rc<Workload>) -> std::io::Result<Rc<Self>> {
        Ok(Rc::new(Self { workload }))
    }
}

impl Service for Bash {
    fn register(self: Rc<Self>, _routes: &mut Routes) {}
}
