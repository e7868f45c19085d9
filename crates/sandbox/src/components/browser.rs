//! Chromium, which comes from the system's packages so that it gets their security updates.

use belljar_protocol::browser::EXECUTABLES;

use super::{Component, system::Program};

pub const BROWSER: Component = Component {
    name: "browser",
    purpose: "Chromium, for /v1/browser and the browser tools",
    usual: true,
    needs: &[],
    programs: &[Program {
        names: EXECUTABLES,
        apt: "chromium",
        dnf: "chromium",
        pacman: "chromium",
    }],
    files: None,
};
