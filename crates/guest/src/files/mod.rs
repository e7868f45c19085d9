//! `/v1/file`.

use std::rc::Rc;

use crate::{routes::Routes, service::Service, workload::Workload};

pub struct Files {
    workload: Rc<Workload>,
}

impl Files {
    pub fn new(workload: Rc<Workload>) -> std::io::Result<Rc<Self>> {
        Ok(Rc::new(Self { workload }))
    }
}

impl Service for Files {
    fn register(self: Rc<Self>, _routes: &mut Routes) {}
}
