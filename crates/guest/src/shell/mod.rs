//! `/v1/shell`.

use std::rc::Rc;

use crate::{routes::Routes, service::Service, workload::Workload};

pub struct Shells {
    workload: Rc<Workload>,
}

impl Shells {
    pub fn new(workload: Rc<Workload>) -> std::io::Result<Rc<Self>> {
        Ok(Rc::new(Self { workload }))
    }
}

impl Service for Shells {
    fn register(self: Rc<Self>, _routes: &mut Routes) {}
}
