//! `process.run`.

use std::rc::Rc;

use crate::{routes::Routes, service::Service, workload::Workload};

pub struct Relay {
    workload: Rc<Workload>,
}

impl Relay {
    pub fn new(workload: Rc<Workload>) -> std::io::Result<Rc<Self>> {
        Ok(Rc::new(Self { workload }))
    }
}

impl Service for Relay {
    fn register(self: Rc<Self>, _routes: &mut Routes) {}
}
